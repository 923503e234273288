#!/usr/bin/env bash
# Inside a job: runs `prefopt train CONFIG [KEY=VALUE...]`, or the command in PREFOPT_COMMAND, with a rank for each task.
# It requeues the job if the run stopped with a checkpoint. The job scripts beside this one call it.
#   PREFOPT_BINARY         default: the one that scripts/setup built last
#   PREFOPT_MAX_REQUEUES   default: 100
set -euo pipefail
binary=${PREFOPT_BINARY:-$(dirname "${BASH_SOURCE[0]}")/../.deps/last-build/prefopt}
if (($# == 0)); then
  echo "usage: sbatch JOB_SCRIPT CONFIG [KEY=VALUE...]" >&2
  exit 2
fi
if ! type -P "$binary" >/dev/null; then
  echo "$binary is missing; run scripts/setup --cuda before sbatch, or set PREFOPT_BINARY" >&2
  exit 2
fi

# SLURM sends SIGTERM when it ends the job itself: on scancel, or to requeue it after preemption. The tasks then
# save, which this script waits for, and it must not bring a cancelled job back.
ended=false
trap 'ended=true' TERM
trap : USR1

status=0
# From SLURM 22.05 on, srun does not inherit the CPUs of a task.
srun --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
  "$binary" "${PREFOPT_COMMAND:-train}" "$1" training.device=cuda "${@:2}" || status=$?

if ((status == 75)) && ! $ended; then
  if ((${SLURM_RESTART_COUNT:-0} < ${PREFOPT_MAX_REQUEUES:-100})); then
    echo "requeueing job $SLURM_JOB_ID" >&2
    # In an array, the last task's job id would name them all.
    scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
  else
    echo "not requeued again, after $SLURM_RESTART_COUNT times; submit it anew to go on" >&2
  fi
fi
exit "$status"
