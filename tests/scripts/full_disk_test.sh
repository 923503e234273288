#!/usr/bin/env bash
# A disk that really fills up: a small tmpfs, in a mount namespace of this test's own.
set -euo pipefail
if [[ ${1:-} != inside ]] && unshare --map-root-user --mount true 2>/dev/null; then
  exec unshare --map-root-user --mount bash "$0" inside
fi
# shellcheck source=tests/scripts/lib/checks.sh
source tests/scripts/lib/checks.sh
disk=$scratch/disk
mkdir "$disk"
# One checkpoint takes 0.6 MB.
if [[ ${1:-} != inside ]] || ! mount -t tmpfs -o size=1m none "$disk"; then skip "cannot mount a file system here"; fi
trap 'umount "$disk"; rm -rf "$scratch"' EXIT
ln -s "$scratch/run.log" "$disk/run.log"

for ranks in 1 2; do
  settings=(training.max_steps=9 output.save_steps=3 output.keep_checkpoints=1 "distributed.processes=$ranks")
  train "$scratch/unbroken$ranks" "${settings[@]}"
  status=0
  train "$disk/run" "${settings[@]}" || status=$?
  ((status == 1)) || fail "a full disk gave the status $status"
  expect_text "$scratch/run.log" "warning: a checkpoint takes"
  expect_text "$scratch/run.log" "the checkpoint of step 6 was not saved"
  expect_text "$scratch/run.log" "No space left on device"
  [[ $(ls "$disk/run/checkpoints") == step-000003 ]] || fail "checkpoints/ holds $(ls "$disk/run/checkpoints")"

  mount -t tmpfs -o remount,size=4m none "$disk"
  train "$disk/run" "${settings[@]}"
  expect_text "$scratch/run.log" "resuming from $disk/run/checkpoints/step-000003"
  expect_same_run "$disk/run" "$scratch/unbroken$ranks"
  rm -r "$disk/run" "$scratch/run.log"
  mount -t tmpfs -o remount,size=1m none "$disk"
done
echo "a full disk: passed"
