"""Checks and measures prefopt on this machine's GPU, in stages, the most valuable first.

Each stage has a time limit of its own, and the others run whatever becomes of it. Logs and the final table go into
the folder that OUT names, or else into ./gpu-check-logs.
"""

import argparse
import functools
import math
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from gpu_check import agreement, checks, races, recovery, speed
from gpu_check.bench import Bench
from gpu_check.runner import Stage, run_stages

# Stages share logs, so that there are at most eight files with the table.
FIRST_STAGES = [
    Stage("checks", "checks", 140, checks.checks),
    Stage("full", "races", 100, races.full),
    Stage("decoding", "decoding", 60, races.decoding),
    Stage("grpo", "decoding", 60, races.grpo),
    Stage("mixture", "races", 100, races.mixture),
    Stage("hybrid", "races", 130, races.hybrid),
    Stage("lora", "races", 130, races.lora),
    Stage("qlora", "races", 50, races.qlora),
]
FURTHER_STAGES = [
    Stage("offload", "options", 240, speed.offload),
    Stage("distill", "options", 150, speed.distill),
    Stage("bandwidth", "checks", 120, agreement.bandwidth),
    Stage("losses", "checks", 200, agreement.losses),
    Stage("gemma", "races", 90, races.gemma),
    Stage("graphs", "options", 120, speed.graphs),
    Stage("trie", "options", 100, speed.trie),
    Stage("private", "options", 90, speed.private),
    Stage("commands", "options", 90, speed.commands),
    Stage("resume", "recovery", 90, recovery.resume),
    Stage("memory", "recovery", 120, recovery.memory),
    Stage("padding", "options", 120, speed.padding),
    Stage("sanitizers", "sanitizers", 200, agreement.sanitizers),
]
STAGES = FIRST_STAGES + FURTHER_STAGES
GPU_BUDGET_SECONDS = 540
SCRATCH_BYTES = 45e9
CPU_PATIENCE = 5


def scratch_parent() -> str | None:
    """Where the models go: into memory if that has room, since a disk would take minutes to write them."""
    memory = Path("/dev/shm")
    return str(memory) if memory.is_dir() and shutil.disk_usage(memory).free > SCRATCH_BYTES else None


def main() -> None:
    stages = {stage.name: stage for stage in STAGES}
    parser = argparse.ArgumentParser(
        prog="gpu-check",
        description=__doc__,
        epilog="stages:\n" + "\n".join(f"  {s.name:<12}{s.limit_seconds:>4} s  {s.work.__doc__}" for s in STAGES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="STAGE", help=f"default: those up to {FIRST_STAGES[-1].name}")
    parser.add_argument("--further", action="store_true", help="runs the other stages instead, as a second call")
    parser.add_argument("--no-peers", action="store_true", help="times only prefopt in the races")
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
    with tempfile.TemporaryDirectory(prefix="gpu-check-", dir=scratch_parent()) as scratch:
        passed = run_stages(
            [stages[name] for name in arguments.names] or (FURTHER_STAGES if arguments.further else FIRST_STAGES),
            functools.partial(Bench, arguments.device, Path(scratch), not arguments.no_peers),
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
