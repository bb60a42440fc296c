#!/usr/bin/env bash
set -euo pipefail
: "${3:?usage: slurm_train.sh PARTITION JOB_NAME CONFIG [train.py flags]}"
GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}
read -ra extra_args <<<"${SRUN_ARGS:-}"
export MASTER_PORT=${PORT:-${MASTER_PORT:-29500}}

# srun turns SIGTERM into SIGKILL, so it runs in a separate process group and receives SIGUSR1.
set -m
srun --partition="$1" --job-name="$2" --kill-on-bad-exit=1 --signal=TERM@60 \
    --ntasks="$GPUS" --ntasks-per-node="$GPUS_PER_NODE" --gres="gpu:$GPUS_PER_NODE" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" ${extra_args[@]+"${extra_args[@]}"} \
    "${PYTHON:-python}" -u "$(dirname "$0")/train.py" --launcher slurm "${@:3}" </dev/null &
srun_pid=$!
set +m
trap 'interrupted=1; kill -USR1 "$srun_pid" 2>/dev/null || true' TERM INT HUP USR1
while interrupted=; status=0; wait "$srun_pid" || status=$?; [[ $interrupted ]]; do :; done
exit "$status"
