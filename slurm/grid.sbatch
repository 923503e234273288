#!/usr/bin/env bash
# A job array that trains one `prefopt sweep`. Each task has one GPU, and takes runs until none is left.
#   sbatch --array=1-4 slurm/grid.sbatch CONFIG 'KEY=[A, B]'... [KEY=VALUE...]
# Submit it from the checkout, or export PREFOPT_ROOT. docs/sweeps.md has the rest.
#SBATCH --job-name=prefopt-grid
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
PREFOPT_COMMAND=sweep exec "${PREFOPT_ROOT:-$SLURM_SUBMIT_DIR}/slurm/launch.sh" "$@"
