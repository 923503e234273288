"""Full-weight DPO on SmolLM2-135M's shape and hh-harmless: two ranks of one thread each, against one such rank.

The settings take turns. Run nothing else meanwhile.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import product
import workloads
from product import Settings

CASES: dict[str, Settings] = {
    "1 rank": {"distributed.processes": 1},
    "2 ranks": {"distributed.processes": 2, "distributed.shard": "none"},
    "2 ranks, sharded": {"distributed.processes": 2, "distributed.shard": "optimizer"},
}
LOSS_TOLERANCE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark ranks", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batch", type=int, default=32, help="pairs in each of the two steps")
    arguments = workloads.parse_with_data(parser)
    runs: dict[str, list[product.Row]] = {name: [] for name in CASES}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = workloads.random_model("135M", folder) | workloads.harmless(arguments.data, arguments.batch)
        for _ in range(arguments.repeats):
            for name, case in CASES.items():
                steps = product.train(settings | case | {"training.threads": 1}, folder / "run")
                runs[name].append(product.summary_of(folder / "run") | {"lines": steps})
                print(f"{name}: {runs[name][-1]['train_seconds']:.1f} s", file=sys.stderr)

    def median(name: str) -> float:
        return float(statistics.median(run["train_seconds"] for run in runs[name]))

    print("| ranks | median seconds | range | speed | of the steps, waiting | imbalance | peak of a rank |")
    print("|---|---|---|---|---|---|---|")
    for name, each in runs.items():
        times = [run["train_seconds"] for run in each]
        waiting = statistics.median(
            run["wait_seconds"] / (run["train_seconds"] - run["reference_seconds"]) for run in each
        )
        imbalance = max(line.get("perf/imbalance", 0) for line in each[0]["lines"])
        print(
            f"| {name} | {median(name):.1f} | {min(times):.1f} to {max(times):.1f} "
            f"| {median('1 rank') / median(name):.2f} | {waiting:.1%} | {imbalance:.1%} "
            f"| {max(run['peak_memory_bytes'] for run in each) / 1e9:.1f} GB |"
        )
    losses = [run["lines"][-1]["loss"] for each in runs.values() for run in each]
    print(f"\nthe last step's losses are within {max(losses) - min(losses):.1e}")
    if max(losses) - min(losses) > LOSS_TOLERANCE:
        sys.exit("the losses differ, so these times are not of the same work")


if __name__ == "__main__":
    main()
