"""Jobs of the speed benchmark in fp32 and in bf16 on the CPU, in turns. Run nothing else meanwhile."""

import argparse
import sys
import tempfile
from pathlib import Path

import workloads
from against_trl import Run, describe_times, make_jobs, median_seconds, run_prefopt

PRECISIONS = ("fp32", "bf16")


def gemm_share(run: Run) -> float:
    return float(run.ops["GEMM"]["seconds"] / run.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark precision", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=make_jobs(Path()), default=["full", "lora", "hybrid", "mixture"])
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = workloads.parse_with_data(parser)
    print("| job | fp32, seconds | bf16, seconds | speed-up | GEMMs' share in bf16 | peak in fp32 | in bf16 |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.jobs:
            job = make_jobs(arguments.data)[name]
            job.prepare(arguments.data, Path(scratch))
            rows = arguments.steps * job.settings["training.effective_batch_size"]
            settings = job.settings | {"training.max_steps": arguments.steps, "data.max_rows": rows}
            runs: dict[str, list[Run]] = {precision: [] for precision in PRECISIONS}
            for repeat in range(arguments.repeats):
                for precision in PRECISIONS[:: -1 if repeat % 2 else 1]:
                    run = run_prefopt(settings | {"training.precision": precision}, Path(scratch) / "run")
                    print(f"  {name} in {precision}: {run.ops}", file=sys.stderr)
                    runs[precision].append(run)
            wide, narrow = runs.values()
            print(
                f"| `{name}` | {describe_times(wide)} | {describe_times(narrow)} "
                f"| **{median_seconds(wide) / median_seconds(narrow):.2f}** | {gemm_share(narrow[0]):.0%} "
                f"| {wide[0].peak_bytes / 1e9:.1f} GB | {narrow[0].peak_bytes / 1e9:.1f} GB |",
                flush=True,
            )
    print(f"\n{workloads.describe_processor()}")


if __name__ == "__main__":
    main()
