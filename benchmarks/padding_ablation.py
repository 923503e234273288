"""DPO on random weights at two pairs a micro-batch, in each padding mode, on whatever device prefopt finds."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import product
import workloads

MODES: dict[str, product.Settings] = {
    "none": {"training.padding": "none"},
    "none, compiled": {"training.padding": "none", "training.compile_model": True},
    "bucket, compiled": {"training.padding": "bucket", "training.compile_model": True},
    "longest, compiled": {"training.padding": "longest", "training.compile_model": True},
    "max_length, compiled": {"training.padding": "max_length", "training.compile_model": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark padding", description=__doc__)
    parser.add_argument("--shape", choices=workloads.SHAPES, default="18M")
    parser.add_argument("--model", type=Path, help="a folder of weights, in place of --shape")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--steps", type=int, default=8, help="of 8 pairs")
    parser.add_argument("--warm-up", type=int, default=0, help="the first steps, which the means leave out")
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("PREFOPT_TEST_DATA"),
        help="default: PREFOPT_TEST_DATA, else random tokens",
    )
    arguments = parser.parse_args()
    print("| `training.padding` | seconds a step | MFU | padding | graphs |\n|---|---|---|---|---|")
    losses = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = {"model.path": arguments.model, "model.tokenizer": product.TINY_MODEL}
        settings: product.Settings = (
            model if arguments.model else workloads.random_model(arguments.shape, scratch)
        ) | {
            "data.max_length": arguments.max_length,
            "training.device": arguments.device,
            "training.batch_size": 2,
            "training.effective_batch_size": 8,
            "training.micro_batch_tokens": 4 * arguments.max_length,
            "training.max_steps": arguments.steps,
            "output.dtype": "bf16",
        }
        if arguments.data is None:
            settings["data.train"] = product.write_rows(
                scratch / "rows.jsonl", workloads.random_rows(8 * arguments.steps)
            )
        else:
            settings["data.train"] = arguments.data / "data" / "hh-harmless.train.jsonl.gz"
            settings["model.tokenizer"] = arguments.data / "tokenizers" / "tinyllama"
        peak = 0.0
        for mode, changes in MODES.items():
            try:
                steps = product.train(settings | changes, scratch / "run")[arguments.warm_up :]
            except RuntimeError as error:
                print(error, file=sys.stderr)
                print(f"| {mode} | failed | | | |", flush=True)
                continue
            summary = json.loads((scratch / "run" / "summary.json").read_text())
            peak = peak or summary["peak_flops"]  # one measurement, so that the rows compare
            seconds = statistics.mean(step["perf/seconds_per_step"] for step in steps)
            flops = (
                statistics.mean(step["perf/mfu"] * step["perf/seconds_per_step"] for step in steps)
                * summary["peak_flops"]
            )
            padding = statistics.fmean(
                (step["padding_fraction"] for step in steps), [step["tokens_computed"] for step in steps]
            )
            print(
                f"| {mode} | {seconds:.3g} | {flops / seconds / peak:.1%} | {padding:.1%} "
                f"| {steps[-1]['compile/plans']} |",
                flush=True,
            )
            # In bf16 the rounding of one step's loss is near the limit, so there the steps' mean is compared.
            compared = steps[-1:] if summary["precision"] == "fp32" else steps
            losses.append(statistics.mean(step["loss"] for step in compared))
    if len(losses) < len(MODES):
        sys.exit("a mode failed")
    gap = max(losses) - min(losses)
    print(f"\n{summary['device']}, {summary['precision']}, peak {peak / 1e9:.0f} GFLOP/s; losses within {gap:.1e}")
    if gap > (1e-4 if summary["precision"] == "fp32" else 1e-2):
        sys.exit("the modes do not train alike")


if __name__ == "__main__":
    main()
