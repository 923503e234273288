#!/usr/bin/env bash
# What runs the GPU kit's stages, on stages that pass, fail, crash and hang.
set -euo pipefail
# shellcheck source=tests/scripts/lib/checks.sh
source tests/scripts/lib/checks.sh
for python in .deps/lint/bin/python python3 none; do
  [[ $python != none ]] || skip "there is no Python 3.11 or later"
  if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then break; fi
done

cat >"$scratch/stages.py" <<'END'
import os, pathlib, subprocess, sys
import check_gpu
from gpu_check.runner import MOST_FILES, Stage, run_stages

assert len({stage.log for stage in check_gpu.STAGES}) < MOST_FILES
out = pathlib.Path(sys.argv[1])

def hangs(findings):
    deaf = subprocess.Popen(["bash", "-c", "trap '' TERM; sleep 600"])
    (out.parent / "pid").write_text(str(deaf.pid))
    findings.report("a figure before the hang")
    deaf.wait()

def has_parts(findings):
    with findings.part("first"):
        raise RuntimeError("no kernel\nand more")
    findings.expect(True, "the second part ran")

stages = [
    Stage("hangs", "a", 3, hangs),
    Stage("crashes", "a", 60, lambda findings: os.abort()),
    Stage("parts", "b", 60, has_parts),
    Stage("long", "b", 6000, lambda findings: None),
    Stage("absent", "b", 60, lambda findings: findings.skip("no tool")),
    Stage("sound", "b", 60, lambda findings: subprocess.run(["echo", "from a child"])),
]
assert run_stages(stages[-2:], lambda findings: findings, out, "all is well", 300)
sys.exit(run_stages(stages, lambda findings: findings, out, "heading", 300))
END
ulimit -c 0
PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=benchmarks:tests/parity "$python" "$scratch/stages.py" "$scratch/out" >"$scratch/log" 2>&1 ||
  fail "$(<"$scratch/log")"

table=$scratch/out/summary.md
for text in "all is well" "| hangs | TIMED OUT |" "a figure before the hang" "| crashes | FAILED |" "| parts | FAILED |" \
  "FAILED: first: no kernel; the second part ran |" "| long | not run |" "| absent | skipped |" "| sound | passed |" \
  "Still to run: gpu-check long"; do
  expect_text "$table" "$text"
done
cmp <(tail -n 12 "$scratch/log") <(tail -n 12 "$table") || fail "the table does not come last"
expect_text "$scratch/out/b.log" "from a child"
is_gone() { ! grep -qs '^State:.*[RSD] (' "/proc/$(<"$scratch/pid")/status"; }
wait_until is_gone
echo "the GPU kit's runner: passed"
