#!/usr/bin/env bash
# Runs the commands of docs/tutorial.md as they are written, on the tiny model.
set -euo pipefail
# shellcheck source=tests/scripts/lib/checks.sh
source tests/scripts/lib/checks.sh

mkdir "$scratch/bin" "$scratch/my work"
ln -s "$PREFOPT_BINARY" "$scratch/bin/prefopt"
# shellcheck disable=SC2016 # Markdown's fences, and a variable for the inner shell
sed -n '/^```sh$/,/^```$/{/^```/d;s/^BASE=.*/BASE=$TINY/;p}' docs/tutorial.md >"$scratch/tutorial.sh"
export TINY=$PWD/configs/tiny-model PATH=$scratch/bin:$PATH
cd "$scratch/my work"
bash -eu "$scratch/tutorial.sh" >"$scratch/log" 2>&1 || fail "a command failed: $(tail -n 20 "$scratch/log")"

cd tutorial
for made in runs/sft/model/model.safetensors runs/dpo/adapter/README.md runs/dpo/report.html merged/model.safetensors; do
  [[ -s $made ]] || fail "the tutorial did not make $made"
done
[[ $(wc -l <pairs.jsonl) == 32 ]] || fail "pairs.jsonl does not have 32 pairs"
expect_text both.html dpo-stiff
expect_text runs/dpo/report.html "Always picking the shorter"
echo "the tutorial: passed"
