"""Checks and measures prefopt on this machine's GPU, in stages, the most valuable first.

Each stage has a time limit of its own, and the others run whatever becomes of it. Logs and the final table go into
the folder that OUT names, or else into ./gpu-check-logs.
"""

import argparse
import functools
import math
import os
import signal
import sys
import tempfile
from pathlib import Path

from gpu_check import agreement, recovery, speed
from gpu_check.bench import Bench
from gpu_check.runner import Stage, run_stages

# Stages share logs, so that there are at most eight files with the table.
STAGES = [
    Stage("selftest", "kernels", 120, agreement.selftest),
    Stage("dpo", "dpo", 300, speed.dpo),
    Stage("losses", "losses", 200, agreement.losses),
    Stage("trie", "dpo", 150, speed.trie),
    Stage("families", "dpo", 200, speed.families),
    Stage("lora", "adapters", 240, speed.lora),
    Stage("private", "adapters", 90, speed.private),
    Stage("resume", "recovery", 90, recovery.resume),
    Stage("memory", "recovery", 120, recovery.memory),
    Stage("padding", "padding", 150, speed.padding),
    Stage("sanitizers", "sanitizers", 200, agreement.sanitizers),
    Stage("tests", "kernels", 90, agreement.tests),
]
GPU_BUDGET_SECONDS = 570
CPU_PATIENCE = 3


def main() -> None:
    stages = {stage.name: stage for stage in STAGES}
    parser = argparse.ArgumentParser(
        prog="gpu-check",
        description=__doc__,
        epilog="stages:\n" + "\n".join(f"  {s.name:<12}{s.limit_seconds:>4} s  {s.work.__doc__}" for s in STAGES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="STAGE", help="default: all")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses at small sizes")
    parser.add_argument(
        "--budget",
        type=float,
        metavar="SECONDS",
        help=f"for all stages; the table names those left to run. Default: {GPU_BUDGET_SECONDS}, and none on a CPU",
    )
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in stages]:
        parser.error(f"there is no stage {unknown[0]}; choose from {', '.join(stages)}")
    on_gpu = arguments.device == "cuda"
    default_budget = GPU_BUDGET_SECONDS if on_gpu else math.inf

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the stage is ended too
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        passed = run_stages(
            [stages[name] for name in arguments.names or stages],
            functools.partial(Bench, arguments.device, Path(scratch)),
            Path(os.environ.get("OUT") or "gpu-check-logs").resolve(),
            heading="On the GPU"
            if on_gpu
            else "A rehearsal on the CPU at small sizes: none of these is a GPU's figure",
            budget_seconds=default_budget if arguments.budget is None else arguments.budget,
            patience=1 if on_gpu else CPU_PATIENCE,
        )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
