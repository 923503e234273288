"""Full-weight DPO on SmolLM2-135M's shape and hh-harmless, in prefopt and in TRL, one after the other.

Each of TRL's settings runs once; the fastest then alternates with prefopt. Run nothing else meanwhile.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import product
import workloads
from product import Settings

TRL_SETTINGS: dict[str, dict[str, Any]] = {
    "batch 1 x 8": {"micro_batch": 1},
    "batch 1 x 8, reference ahead": {"micro_batch": 1, "precompute_ref_log_probs": True},
    "batch 2 x 4": {"micro_batch": 2},
    "batch 4 x 2": {"micro_batch": 4},
}
LOSS_TOLERANCE = 1e-4


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    losses: list[float]
    startup_seconds: float = 0
    share_of_gemm_limit: float = 0


def run_trl(settings: Settings, name: str) -> Run:
    job = json.dumps({"settings": settings, "options": TRL_SETTINGS[name]}, default=str)
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("trl_job.py")], input=job, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"TRL failed:\n{done.stderr}")
    run = Run(**json.loads(done.stdout.splitlines()[-1]))
    print(f"TRL, {name}: {run.seconds:.1f} s", file=sys.stderr)
    return run


def run_prefopt(settings: Settings, folder: Path) -> Run:
    steps = product.train(settings, folder)
    summary = json.loads((folder / "summary.json").read_text())
    # The reference is one forward pass, a third of the arithmetic of the steps.
    seconds_at_limit = sum(step["perf/mfu"] * step["perf/seconds_per_step"] for step in steps) * 4 / 3
    seconds = summary["train_seconds"]
    print(f"prefopt: {seconds:.1f} s", file=sys.stderr)
    return Run(
        seconds,
        summary["peak_memory_bytes"],
        [step["loss"] for step in steps],
        summary["startup_seconds"],
        seconds_at_limit / seconds,
    )


def median_seconds(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def report(ours: list[Run], theirs: dict[str, list[Run]], best: str, threads: int) -> None:
    print("| trainer | runs | median seconds | range | against TRL's best | peak memory |\n|---|---|---|---|---|---|")
    for name, runs in [*((f"TRL, {name}", runs) for name, runs in theirs.items()), ("prefopt", ours)]:
        times = sorted(run.seconds for run in runs)
        speed = median_seconds(theirs[best]) / median_seconds(runs)
        peak = max(run.peak_bytes for run in runs) / 1e9
        print(
            f"| {name} | {len(runs)} | {median_seconds(runs):.1f} | {times[0]:.1f} to {times[-1]:.1f} "
            f"| {speed:.2f} | {peak:.1f} GB |"
        )
    every_run = ours + [run for runs in theirs.values() for run in runs]
    gap = max(abs(a - b) for run in every_run for a, b in zip(run.losses, ours[0].losses, strict=True))
    startups = sorted(run.startup_seconds for run in ours)
    print(f"\nlosses: {', '.join(f'{loss:.6f}' for loss in ours[0].losses)}; all runs within {gap:.1e}")
    print(f"prefopt's start-up: median {statistics.median(startups):.2f} s, {startups[0]:.2f} to {startups[-1]:.2f}")
    print(f"prefopt's share of the GEMM limit: {statistics.median(run.share_of_gemm_limit for run in ours):.0%}")
    processor = dict(
        re.findall(r"^(model name|cpu family|model)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    )
    print(
        f"{threads} threads on {processor}; "
        + ", ".join(f"{name} {version(name)}" for name in ("trl", "transformers", "torch"))
    )
    if gap > LOSS_TOLERANCE:
        sys.exit("the losses differ, so these times are not of the same work")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = workloads.parse_with_data(parser)
    settings = workloads.harmless(arguments.data) | {"training.threads": arguments.threads}
    with tempfile.TemporaryDirectory() as scratch:
        settings["model.path"] = workloads.saved_random_model(settings, Path(scratch))
        theirs = {name: [run_trl(settings, name)] for name in TRL_SETTINGS}
        best = min(theirs, key=lambda name: median_seconds(theirs[name]))
        ours = [run_prefopt(settings, Path(scratch) / "run")]
        for _ in range(arguments.repeats - 1):
            theirs[best].append(run_trl(settings, best))
            ours.append(run_prefopt(settings, Path(scratch) / "run"))
    report(ours, theirs, min(theirs, key=lambda name: median_seconds(theirs[name])), arguments.threads)


if __name__ == "__main__":
    main()
