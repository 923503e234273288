#!/usr/bin/env bash
# The GPUs of one node. For another count, change --ntasks-per-node and --gres together.
#   sbatch [--partition=P --account=A --time=T] slurm/one-node.sbatch CONFIG [KEY=VALUE...]
# Submit it from the checkout, or export PREFOPT_ROOT. docs/clusters.md has the rest.
#SBATCH --job-name=prefopt
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
exec "${PREFOPT_ROOT:-$SLURM_SUBMIT_DIR}/slurm/launch.sh" "$@"
