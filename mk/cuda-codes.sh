#!/bin/sh
# Prints nvcc's -gencode flags.
#
#   cuda-codes.sh NVCC native|all|"80 90"
set -eu

offered=$("$1" --list-gpu-code 2>/dev/null | sed -n 's/^sm_\([0-9]*\)$/\1/p' | awk '$1 >= 70' | sort -nu)
if [ -z "$offered" ]; then
    echo "$1 does not run. Install the CUDA Toolkit (12 or 13), or set NVCC." >&2
    exit 1
fi

case $2 in
all) wanted=$offered ;;
native)
    present=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d . | grep -x '[0-9]*' || true)
    wanted=
    for gpu in ${present:-90}; do
        # A GPU newer than the toolkit runs the newest PTX.
        nearest=$(echo "$offered" | awk -v gpu="$gpu" '$1 <= gpu' | tail -n 1)
        [ -n "$nearest" ] || echo "$1 cannot build for this machine's sm_$gpu. A V100 needs CUDA 12." >&2
        wanted="$wanted $nearest"
    done
    ;;
*) wanted=$(echo "$2" | tr ',;' '  ' | sed 's/sm_//g') ;;
esac

flags=
for code in $(echo "$wanted" | tr ' ' '\n' | sort -nu); do
    if ! echo "$offered" | grep -qx "$code"; then
        echo "CUDA_ARCHS: $1 has no sm_$code. It offers: $(echo "$offered" | tr '\n' ' ')" >&2
        exit 1
    fi
    flags="$flags -gencode arch=compute_$code,code=sm_$code"
    newest=$code
done
[ -n "$flags" ] && echo "$flags -gencode arch=compute_$newest,code=compute_$newest"
