#!/usr/bin/env bash
# Runs a test program, and shows its last line if it passes and all of its output if not.
#   quietly.sh PROGRAM [ARGUMENT...]
set -uo pipefail
if ! output=$("$@" 2>&1); then
  printf '%s\n' "$output"
  exit 1
fi
echo "${1##*/}: ${output##*$'\n'}"
