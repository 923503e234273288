#!/usr/bin/env bash
# The job scripts of slurm/, as they are shipped, on a real SLURM. The ranks compute on the CPU.
set -euo pipefail
# shellcheck source=tests/scripts/lib/checks.sh
source tests/scripts/lib/checks.sh
# shellcheck source=tests/scripts/lib/slurm_cluster.sh
source tests/scripts/lib/slurm_cluster.sh
unset "${!SLURM_@}" "${!SBATCH_@}"
trap 'stop_cluster; rm -rf "$scratch"' EXIT
start_cluster "$scratch/cluster" ||
  skip "SLURM cannot start here; it needs Debian's slurm-wlm and munge. $(tail -qn 2 "$scratch"/cluster/*.log 2>/dev/null)"

settings=(training.device=cpu training.threads=1 training.max_steps=150 output.eval_steps=50 distributed.shard=optimizer)
# submit NAME SBATCH_ARGUMENT...: sets `job`, `run` and `log`
submit() {
  run="$scratch/$1 run" log=$scratch/$1.log
  job=$(sbatch --parsable --output="$log" "${@:2}" "output.dir=$run")
}
state() { scontrol show job "$1" | grep -oP 'JobState=\K\w+' | sort -u | xargs; }
is_in() { [[ $(state "$job") =~ ^($1)$ ]]; }
expect_end() {
  wait_until is_in 'COMPLETED|FAILED|CANCELLED|TIMEOUT'
  is_in "$1" || fail "job $job ended as $(state "$job"): $(tail -n 20 "$log")"
}
has_logged() { [[ -f $log ]] && (($(grep -c -- "$1" "$log") >= ${2:-1})); }
train "$scratch/unbroken" "${settings[@]}" distributed.processes=2

echo "two tasks: the early signal, then preemption, then the end"
submit signalled --ntasks-per-node=2 --gres=gpu:2 slurm/one-node.sbatch configs/tiny.yaml "${settings[@]}"
wait_until has_logged '^step 5/'
scancel --signal=USR1 "$job"
wait_until has_logged 'resuming from'
expect_text "$log" "requeueing job"
scontrol requeue "$job"
expect_end COMPLETED
expect_text "$log" "ranks: 2, started by srun"
has_logged 'stopped on request after step' 2 || fail "it did not save twice: $(grep -v '^step' "$log")"
expect_same_run "$run" "$scratch/unbroken"

echo "two nodes: a cancelled job saves and stays cancelled, and the next one finishes it"
# These nodes' names are in no DNS.
two_nodes=(--export="ALL,MASTER_ADDR=127.0.0.1" --ntasks-per-node=1 --gres=gpu:1 slurm/multi-node.sbatch)
submit cancelled "${two_nodes[@]}" configs/tiny.yaml "${settings[@]}"
wait_until has_logged '^step 5/'
scancel "$job"
expect_end CANCELLED
expect_text "$log" "stopped on request after step"
if has_logged requeueing; then fail "a cancelled job was requeued"; fi
submit cancelled "${two_nodes[@]}" configs/tiny.yaml "${settings[@]}"
expect_end COMPLETED
expect_same_run "$run" "$scratch/unbroken"

echo "the shipped configs for large models, on the tiny one"
tiny=(model.path=configs/tiny-model data.train=configs/data/short-answers.train.jsonl training.device=cpu training.max_steps=1)
submit sharded "${two_nodes[@]}" slurm/configs/qwen3-32b-zero3.yaml "${tiny[@]}"
expect_end COMPLETED
expect_text "$log" "the weights, the gradients and the optimizer are sharded"
submit quantised slurm/one-gpu.sbatch slurm/configs/qwen3-32b-qlora.yaml "${tiny[@]}"
expect_end COMPLETED
expect_text "$log" "quantised to NF4"

echo "one GPU: the default device is cuda, and a failure is not requeued"
submit failed slurm/one-gpu.sbatch configs/tiny.yaml data.train=absent.jsonl
expect_end FAILED
grep -qE 'training.device is cuda|absent.jsonl' "$log" || fail "$(cat "$log")"
if [[ ! -e /dev/nvidia0 ]]; then expect_text "$log" "training.device is cuda"; fi

echo "a sweep: each task has its own line and folder"
printf '\xEF\xBB\xBF# a comment\r\nconfigs/tiny.yaml objective.beta=0.2\r\n\r\nconfigs/tiny.yaml "data.columns=[prompt, chosen, rejected]"' \
  >"$scratch/two.sweep"
run="$scratch/sweep: #1" log=$scratch/sweep.log
job=$(sbatch --parsable --output="$log" --array=1-2 slurm/sweep.sbatch "$scratch/two.sweep" training.device=cpu \
  training.max_steps=2 "output.dir=\"$run\"")
expect_end COMPLETED
expect_text "$run/1/config.yaml" "beta: 0.2"
expect_text "$run/2/summary.json" '"beta": 0.1'

echo "an interactive shell is no launch, and a step that is started from it is one"
cat >"$scratch/typed.sh" <<TYPED
[[ \$SLURM_PROCID == 0 ]] || exit 0
"$PREFOPT_BINARY" train configs/tiny.yaml training.max_steps=1 distributed.timeout_seconds=20 "output.dir=$scratch/shell" >"$scratch/shell.log" 2>&1
srun --overlap -n 2 bash -c '"\$@"; exit' - "$PREFOPT_BINARY" train configs/tiny.yaml training.max_steps=1 training.threads=1 \\
  "output.dir=$scratch/step" >"$scratch/step.log" 2>&1 </dev/null
TYPED
script --quiet --command "srun --nodes=1 -n 2 --pty bash '$scratch/typed.sh'" /dev/null >"$scratch/terminal.log" </dev/null
expect_text "$scratch/shell.log" "trained 1 step in"
expect_text "$scratch/step.log" "ranks: 2, started by srun"

for script in slurm/*.sbatch; do sbatch --test-only "$script" 2>/dev/null || fail "SLURM refuses the defaults of $script"; done
echo "SLURM: passed"
