#!/usr/bin/env bash
# A job array with one GPU for each run. Task N runs the N-th `CONFIG [KEY=VALUE...]` line of a sweep file, from 1,
# into the folder N under output.dir, which is runs/<sweep name> unless it is given here.
#   sbatch --array=1-3 slurm/sweep.sbatch slurm/beta.sweep [KEY=VALUE...]
# Submit it from the checkout, or export PREFOPT_ROOT. docs/clusters.md has the rest.
#SBATCH --job-name=prefopt-sweep
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
refuse() {
  echo "$1" >&2
  exit 2
}
[[ -f ${1:-} && -n ${SLURM_ARRAY_TASK_ID:-} ]] || refuse "usage: sbatch --array=1-N slurm/sweep.sbatch SWEEP_FILE [KEY=VALUE...]"
sweep=$1 task=$SLURM_ARRAY_TASK_ID
shift

mapfile -t lines < <(LC_ALL=C sed '1s/^\xEF\xBB\xBF//' <"$sweep" | tr '\r' '\n' | grep -vE '^[[:space:]]*(#|$)')
((task >= 1 && task <= ${#lines[@]})) || refuse "$sweep has ${#lines[@]} runs, and none numbered $task; use --array=1-${#lines[@]}"
# Quotes group words, as in a shell, but nothing is expanded.
words=$(xargs printf '%s\n' <<<"${lines[task - 1]}") || refuse "$sweep: run $task has a quote that is not closed"
mapfile -t arguments <<<"$words"
arguments+=("$@")

name=${sweep##*/}
parent=runs/${name%.*}
for argument in "${arguments[@]}"; do
  if [[ $argument == output.dir=* ]]; then parent=${argument#*=}; fi
done
# YAML's quotes around the folder must enclose the task's number too.
case $parent in
  \"*\" | \'*\') folder=${parent%?}/$task${parent: -1} ;;
  *) folder=$parent/$task ;;
esac
exec "${PREFOPT_ROOT:-$SLURM_SUBMIT_DIR}/slurm/launch.sh" "${arguments[@]}" "output.dir=$folder"
