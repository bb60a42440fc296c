#!/usr/bin/env bash
set -euo pipefail
: "${3:?usage: dist_test.sh CONFIG CHECKPOINT N [test.py flags]}"
exec "$(dirname "$0")/torchrun.sh" "$3" test "$1" "$2" "${@:4}"
