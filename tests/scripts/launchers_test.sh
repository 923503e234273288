#!/usr/bin/env bash
# Ranks that Open MPI's mpirun starts, with no flags of ours. torchrun is in the parity suite, which has Python.
set -euo pipefail
# shellcheck source=tests/scripts/lib/checks.sh
source tests/scripts/lib/checks.sh
[[ $(mpirun --version 2>/dev/null) == *"Open MPI"* ]] || skip "Open MPI's mpirun is not installed"

settings=(training.max_steps=4 training.threads=1)
train "$scratch/own" "${settings[@]}" distributed.processes=2
OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun --oversubscribe -n 2 \
  "$PREFOPT_BINARY" train configs/tiny.yaml "output.dir=$scratch/mpi" "${settings[@]}" >"$scratch/mpi.log" 2>&1 ||
  fail "$(cat "$scratch/mpi.log")"
expect_text "$scratch/mpi.log" "ranks: 2, started by mpirun"
expect_same_run "$scratch/mpi" "$scratch/own"
echo "mpirun: passed"
