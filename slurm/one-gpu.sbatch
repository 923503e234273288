#!/usr/bin/env bash
# One GPU.
#   sbatch [--partition=P --account=A --time=T] slurm/one-gpu.sbatch CONFIG [KEY=VALUE...]
# Submit it from the checkout, or export PREFOPT_ROOT. docs/clusters.md has the rest.
#SBATCH --job-name=prefopt
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
exec "${PREFOPT_ROOT:-$SLURM_SUBMIT_DIR}/slurm/launch.sh" "$@"
