#!/usr/bin/env bash
# Shared by dist_train.sh and dist_test.sh. Usage: torchrun.sh N COMMAND [ARGUMENT...]
set -euo pipefail
# torchrun's own default, which it would set with a warning.
[[ $1 == 1 ]] || export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
exec "${PYTHON:-python}" "$(dirname "$0")/torchrun.py" \
    --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" \
    --master_port="${PORT:-29500}" \
    --nproc_per_node="$1" \
    "$(dirname "$0")/$2.py" --launcher pytorch "${@:3}"
