#!/usr/bin/env bash
# The entry point for script mode, in an image that has CUDA 12 or 13. Put squadtrain.tar.gz (./build.sh dist)
# beside it in the estimator's source_dir, and set no distribution: one process drives every GPU.
set -euo pipefail
here=$(dirname "$0")
[[ -d $here/squadtrain ]] || tar -xzf "$here/squadtrain.tar.gz" -C "$here"
exec "$here/squadtrain/bin/squadtrain" "$@"
