#!/usr/bin/env bash
# Everything worth knowing from a few minutes on real GPUs, in one report. It needs no network.
set -uo pipefail

usage() {
    cat <<'END'
bench/on-gpu.sh [-g N] [--minutes M] [--output FOLDER] [--rebuild] [--program PATH]

Runs doctor, training on the CPU against 1 and N GPUs, the benchmarks and compute-sanitizer, and writes
FOLDER/report.md (default: runs/on-gpu). A failed part does not stop the rest, and parts that no longer fit
in M minutes (default: 8) are skipped. It exits with 1 if a part failed.

  -g N        use N GPUs, not all
  --rebuild   first compile cu/ in place, with this machine's nvcc and for its GPUs
  --program   another squadtrain, such as build/emu/squadtrain for a rehearsal
END
}

top=$(dirname "$(dirname "$(readlink -f "$0")")")
program=$top/build/squadtrain library=$top/build/libsquadtrain-cuda.so
[[ ! -x $top/bin/squadtrain ]] || program=$top/bin/squadtrain library=$top/lib/squadtrain/libsquadtrain-cuda.so
gpus='' minutes=8 output=runs/on-gpu rebuild=false
while (($# > 0)); do
    case $1 in
    -g) gpus=${2:-?} ;;
    --minutes) minutes=${2:-} ;;
    --output) output=${2:-} ;;
    --program) program=${2:-} ;;
    --rebuild) rebuild=true && shift && continue ;;
    -h | --help) usage && exit 0 ;;
    *) echo "on-gpu.sh: unknown option \"$1\"; see --help" >&2 && exit 2 ;;
    esac
    shift $(($# > 1 ? 2 : 1))
done
if ! [[ $gpus =~ ^([1-9][0-9]*)?$ && $minutes =~ ^[1-9][0-9]*$ && -n $output ]]; then
    echo "on-gpu.sh: -g and --minutes take a whole number from 1, and --output a folder" >&2 && exit 2
fi
[[ -x $program ]] || { echo "on-gpu.sh: there is no $program; run ./build.sh" >&2 && exit 2; }
program=$(realpath "$program")
mkdir -p "$output" && output=$(realpath "$output") && work=$(mktemp -d "$output/work.XXXXXX") || exit 2
trap 'rm -rf "$work"' EXIT
export HF_HUB_OFFLINE=1 NO_COLOR=1

SKIPPED=77
failures=0 emulated=false heading=''
: >"$work/table"
: >"$work/logs"

# Runs a program within what is left of the part's time.
limited() {
    timeout --foreground -k 5 $((part_end > SECONDS ? part_end - SECONDS : 1)) "$@"
}

skip() {
    echo "$1"
    return $SKIPPED
}

# part TITLE SECONDS FUNCTION [ARG ...]: the function's last line is its summary. The report is rewritten
# each time, so that a machine that goes away still leaves one.
part() {
    local title=$1 began=$SECONDS status verdict
    ! $emulated || set -- "$1" $((minutes * 60)) "${@:3}" # a rehearsal is slow, and has only the one limit
    part_end=$((SECONDS + $2 < minutes * 60 ? SECONDS + $2 : minutes * 60))
    if ((SECONDS < part_end)); then "${@:3}"; else skip "no time is left"; fi >"$work/log" 2>&1 </dev/null
    status=$?
    case $status in
    0) verdict=passed ;;
    "$SKIPPED") verdict=skipped ;;
    124 | 137) verdict="FAILED (out of time)" ;;
    *) verdict=FAILED ;;
    esac
    [[ $verdict != FAILED* ]] || failures=$((failures + 1))
    echo "| $title | $verdict | $((SECONDS - began)) | $(tail -n 1 "$work/log" | tr '|' '/' | cut -c 1-200) |" |
        tee -a "$work/table" >&2
    printf '\n## %s\n\n~~~\n%s\n~~~\n' "$title" "$(tail -n 300 "$work/log")" >>"$work/logs"
    {
        printf '# squadtrain on GPUs, %s\n\n%s\n\n' "$(date -u +%F)" "$heading"
        printf '| Part | Result | Seconds | Summary |\n| --- | --- | ---: | --- |\n'
        cat "$work/table" "$work/logs"
    } >"$output/report.md"
}

# The folders of pip's NVIDIA packages that hold a file, such as lib/libnccl.so.2.
pip_folders() {
    local site file
    while read -r site; do
        # shellcheck disable=SC2231 # the argument is a pattern
        for file in "$site"/nvidia/*/$1; do
            [[ ! -e $file ]] || dirname "$file"
        done
    done < <(python3 -c 'import sys; print("\n".join(sys.path))' 2>/dev/null)
}

missing_libraries() {
    ldd "$library" 2>/dev/null | awk '/not found/ { print $1 }'
}

# Only what the loader lacks, since LD_LIBRARY_PATH would override the libraries that the backend was built with.
find_libraries() {
    local name folder
    for name in $(missing_libraries); do
        folder=$(pip_folders "lib/$name" | head -n 1)
        [[ -z $folder ]] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
    done
}

cxx_runtime_of() {
    ldd "$1" 2>/dev/null | awk '$1 ~ /^libstdc/ { print $3 }' | xargs -r realpath
}

# A process has one libstdc++, the program's, but conda's NCCL may need its own, newer one.
take_newer_cxx_runtime() {
    local ours theirs
    ours=$(cxx_runtime_of "$program") theirs=$(cxx_runtime_of "$library")
    [[ -z $ours || -z $theirs ]] || printf '%s\n' "${theirs##*/}" "${ours##*/}" | sort -V -C ||
        export LD_PRELOAD=$theirs${LD_PRELOAD:+:$LD_PRELOAD}
}

rebuild_backend() {
    local folder includes='' links=''
    local make=(limited make -s -C "$top" -f mk/cuda.mk -j"$(nproc)" BUILD="$work/build" CUDA_ARCHS="${CUDA_ARCHS:-native}")
    for folder in $(pip_folders include/nccl.h); do includes+=" -I$folder"; done
    for folder in $(pip_folders 'lib/libnccl.so.*'); do links+=" -L$folder -Wl,-rpath,$folder"; done
    "${make[@]}" cuda CPPFLAGS="${CPPFLAGS:-}$includes" LDFLAGS="${LDFLAGS:-}$links" &&
        install -D "$work/build/libsquadtrain-cuda.so" "$library" && echo "rebuilt $library"
}

describe_machine() {
    command -v nvidia-smi >/dev/null || skip "nvidia-smi is not on PATH" || return
    limited nvidia-smi && limited nvidia-smi topo -m
    limited nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
}

run_doctor() {
    limited "$program" doctor ${gpus:+-g "$gpus"} "$@" >"$work/doctor.json"
    local status=$?
    [[ -n $gpus ]] || gpus=$(grep -o '"architecture"' "$work/doctor.json" | wc -l)
    ! grep -q '"name": "emulated' "$work/doctor.json" || emulated=true
    ! $emulated || heading="These GPUs were emulated, so no time or rate below says anything of real ones."
    ((gpus > 0)) || gpus=1
    return $status
}

# A small BERT with weights large enough that attention is far from uniform, and questions on random words.
make_inputs() {
    mkdir "$work/model"
    cat >"$work/model/config.json" <<'END'
{"model_type": "bert", "num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2,
 "intermediate_size": 256, "vocab_size": 205, "max_position_embeddings": 512, "type_vocab_size": 2,
 "hidden_act": "gelu", "initializer_range": 0.1}
END
    printf '%s\n' '[PAD]' '[UNK]' '[CLS]' '[SEP]' '[MASK]' w{100..299} >"$work/model/vocab.txt"
    awk -v longest="$1" 'BEGIN {
        print "{\"data\": [{\"paragraphs\": ["
        for (question = 0; question < 80; question++) {
            words = 8 + question * 37 % longest
            context = ""
            for (i = 0; i < words; i++)
                context = context "w" (100 + (state = (state * 75 + 74) % 65537) % 200) " "
            start = 5 * (state % words)
            answer = substr(context, start + 1, 4)
            printf "%s{\"context\": \"%s\", \"qas\": [{\"id\": \"%d\", ", question ? "," : "", context, question
            printf "\"question\": \"%s\", \"answers\": [{\"text\": \"%s\", \"answer_start\": %d}]}]}\n", answer, answer, start
        }
        print "]}]}"
    }' >"$work/questions.json"
}

# train NAME FLAG ...
train() {
    limited "$program" train --model "$work/model" --random-init --train-file "$work/questions.json" \
        --batch-size 8 --max-steps "$steps" --learning-rate 1e-4 --adam-epsilon 1e-4 --log-steps 1 \
        --max-tokens 4096 --timeout 60 --output-dir "$work/$1" "${@:2}" >/dev/null
}

losses() {
    grep -o '"loss": *[^,}]*' "$work/$1/metrics.jsonl" | cut -d: -f2
}

# same_losses NAME REFERENCE BOUND FLAG ...: trains, and compares each step's loss with an earlier run's.
same_losses() {
    train "$1" "${@:4}" || return
    paste <(losses "$2") <(losses "$1") | awk -v bound="$3" -v steps="$steps" '
        { print "step " NR ": " $1 " and " $2 }
        NF != 2 || $0 ~ /null|nan|inf/ { broken = 1; next }
        { gap = ($1 > $2 ? $1 - $2 : $2 - $1) / $1; if (gap > worst) worst = gap }
        END {
            if (broken || NR < steps) { print "a loss is missing or not finite"; exit 1 }
            printf "losses of %d steps differ by up to %.2g; the bound is %s\n", NR, worst, bound
            exit worst > bound
        }'
}

cpu_references() {
    train cpu --device cpu && train cpu-student --device cpu "${distilling[@]}" && echo "trained and distilled"
}

bf16_against_cpu() {
    grep -q '"architecture": 7[0-9],' "$work/doctor.json" && { skip "these GPUs have no bf16" || return; }
    same_losses bf16 cpu 0.02 -g 1 --precision bf16
}

on_several() {
    ((gpus > 1)) || skip "there is one GPU" || return
    "$@" -g "$gpus"
}

same_bytes_twice() {
    train first -g "$gpus" && train second -g "$gpus" &&
        cmp "$work/first/model.safetensors" "$work/second/model.safetensors" && echo "the weights are the same"
}

benchmark() {
    local shape=(--shape base)
    ! $emulated || shape=(--shape 1x64x2x128x200 --lengths 4-8 --max-steps 1 --max-tokens 1024)
    limited "$program" bench "${shape[@]}" "$@" 2>"$work/bench.log"
    local status=$?
    cat "$work/bench.log"
    ((status == 0)) && grep 'windows/s' "$work/bench.log" | tail -n 1
    return $status
}

# One step gives a BERT-base that both sides load. torch.compile would not fit in the time.
against_pytorch() {
    ! $emulated || skip "it needs a real GPU" || return
    limited python3 -c 'import torch, transformers; assert torch.cuda.is_available()' ||
        skip "python3 has no transformers, or no PyTorch for CUDA" || return
    cp -r "$work/model" "$work/base-shape"
    cat >"$work/base-shape/config.json" <<'END'
{"model_type": "bert", "num_hidden_layers": 12, "hidden_size": 768, "num_attention_heads": 12,
 "intermediate_size": 3072, "vocab_size": 30522, "max_position_embeddings": 512}
END
    train base --model "$work/base-shape" -g 1 --max-steps 1 &&
        limited python3 "$top/bench/compare.py" --program "$program" --device cuda --only base-train --steps 30 \
            --no-compile --model "$work/base" --train-file "$work/questions.json"
}

# Only our own kernels are watched: NCCL's spin on flags by design.
sanitize() {
    ! $emulated || skip "it needs a real GPU" || return
    local tool
    tool=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
        skip "compute-sanitizer is not on PATH" || return
    limited "$tool" --tool "$1" --kernel-name kns=N3gpu --report-api-errors no --error-exitcode 1 \
        "$program" doctor -g 1 --timeout 120 | grep -v '^{'
}

if $rebuild; then part "Rebuilding cu/" $((minutes * 60)) rebuild_backend; fi
find_libraries
take_newer_cxx_runtime
part "nvidia-smi" 20 describe_machine
part "doctor" 90 run_doctor
if $emulated; then steps=3 longest=70; else steps=10 longest=370; fi
make_inputs "$longest"
distilling=(--teacher "$work/cpu" --layers 1 --backbone-epochs 0.2)
part "Training on the CPU" 40 cpu_references
part "fp32 against the CPU" 40 same_losses fp32 cpu 1e-4 -g 1 --precision fp32
part "bf16 against the CPU" 40 bf16_against_cpu
part "fp16 against the CPU" 40 same_losses fp16 cpu 0.02 -g 1 --precision fp16
part "N GPUs against 1" 60 on_several same_losses several fp32 1e-4 --precision fp32
part "bench, 1 GPU, batch 32" 60 benchmark -g 1 --batch-size 32
part "bench, N GPUs, batch 32" 60 on_several benchmark --batch-size 32
part "bench, N GPUs, 32 windows each" 60 on_several benchmark --batch-size $((32 * gpus))
part "compute-sanitizer: memory" 90 sanitize memcheck
part "compute-sanitizer: races" 90 sanitize racecheck
part "compute-sanitizer: barriers" 60 sanitize synccheck
part "The same run twice" 80 same_bytes_twice
part "Distilling against the CPU" 40 same_losses student cpu-student 0.02 -g 1 "${distilling[@]}"
part "Beside PyTorch, 1 GPU" 120 against_pytorch
if ! $emulated; then part "doctor --thorough" 60 run_doctor -g 1 --thorough; fi

echo "$failures parts failed. The report is $output/report.md" >&2
((failures == 0))
