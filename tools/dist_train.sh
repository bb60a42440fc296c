#!/usr/bin/env bash
set -euo pipefail
: "${2:?usage: dist_train.sh CONFIG N [train.py flags]}"
exec "$(dirname "$0")/torchrun.sh" "$2" train "$1" "${@:3}"
