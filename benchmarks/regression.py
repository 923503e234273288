"""The jobs of the speed benchmark in this checkout's binary and in another, such as the last release's, in turns.

The two take turns in the order A B B A, so that a machine that drifts favours neither. Run nothing else meanwhile.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import product
import workloads
from against_trl import Run, describe_times, make_jobs, median_seconds, run_prefopt


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark regression", description=__doc__)
    parser.add_argument("other", type=Path, help="the binary to compare with")
    parser.add_argument("--jobs", nargs="+", choices=make_jobs(Path()), help="default: all")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = workloads.parse_with_data(parser)
    binaries = [arguments.other.resolve(), product.BINARY]
    print("| job | other, seconds | this, seconds | ratio | other's peak | this one's | losses within |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, job in make_jobs(arguments.data).items():
            if name not in (arguments.jobs or [name]):
                continue
            job.prepare(arguments.data, Path(scratch))
            runs: list[list[Run]] = [[], []]
            for repeat in range(arguments.repeats):
                for side in (1, 0) if repeat % 2 else (0, 1):
                    product.BINARY = binaries[side]
                    runs[side].append(run_prefopt(job.settings, Path(scratch) / "run"))
            other, this = runs
            peaks = " | ".join(f"{max(run.peak_bytes for run in side) / 1e9:.3f} GB" for side in runs)
            gap = max(abs(a - b) for a, b in zip(other[0].losses, this[0].losses, strict=True))
            print(
                f"| {name} | {describe_times(other)} | {describe_times(this)} "
                f"| {median_seconds(this) / median_seconds(other):.2f} | {peaks} | {gap:.0e} |"
            )
            sys.stdout.flush()
    print(f"\n{workloads.describe_processor()}")


if __name__ == "__main__":
    main()
