"""What privacy costs on SmolLM2-135M's shape and hh-harmless: against plain training, and against Opacus.

Both steps take all of the rows (q = 1), so that every run does the same work. prefopt's private runs have an insecure
seed, which changes only their keys and lets them report times. Run nothing else meanwhile.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import product
import workloads
from product import Row, Settings
from workloads import LORA, PRIVATE

CASES = {"LoRA": LORA, "LoRA, private": LORA | PRIVATE, "full": {}, "full, private": PRIVATE}


def run_prefopt(settings: Settings, scratch: Path) -> Row:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        product.train(settings, Path(folder))
        return product.summary_of(Path(folder))


def run_opacus(settings: Settings, micro_batch: int) -> Row:
    job = json.dumps({"settings": settings, "micro_batch": micro_batch}, default=str)
    command = [sys.executable, str(Path(__file__).with_name("opacus_job.py"))]
    return dict(json.loads(subprocess.check_output(command, input=job, text=True).splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark privacy", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = workloads.parse_with_data(parser)
    settings = workloads.harmless(arguments.data) | {"data.max_rows": 8, "training.threads": arguments.threads}
    runs: dict[str, list[Row]] = {name: [] for name in CASES}
    with tempfile.TemporaryDirectory() as scratch:
        settings["model.path"] = workloads.saved_random_model(settings, Path(scratch))
        for _ in range(arguments.repeats):
            for name, case in CASES.items():
                runs[name].append(run_prefopt(settings | case, Path(scratch)))
        for pairs in (1, 2):
            runs[f"LoRA, private, Opacus, {pairs} a micro-batch"] = [run_opacus(settings | LORA | PRIVATE, pairs)]

    def median(name: str, key: str) -> float:
        return float(statistics.median(run[key] for run in runs[name]))

    print("| training | runs | median seconds | range | against plain | peak memory | against plain |")
    print("|---|---|---|---|---|---|---|")
    for name, each in runs.items():
        plain = name.split(",")[0]
        times = [run["train_seconds"] for run in each]
        seconds, peak = median(name, "train_seconds"), median(name, "peak_memory_bytes")
        print(
            f"| {name} | {len(each)} | {seconds:.1f} | {min(times):.1f} to {max(times):.1f} "
            f"| {seconds / median(plain, 'train_seconds'):.2f} | {peak / 1e9:.2f} GB "
            f"| {peak / median(plain, 'peak_memory_bytes'):.2f} |"
        )
    best = min(median(name, "train_seconds") for name in runs if "Opacus" in name)
    print(f"\nprivate LoRA is {best / median('LoRA, private', 'train_seconds'):.2f} times as fast as Opacus's best")
    print(", ".join(f"{name} {version(name)}" for name in ("opacus", "transformers", "peft", "torch")))


if __name__ == "__main__":
    main()
