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
            "data.shuffle": False,
        }
        if arguments.data is None:
            settings["data.train"] = product.write_rows(
                scratch / "rows.jsonl", workloads.random_rows(8 * arguments.steps)
            )
        else:
            settings["data.train"] = arguments.data / "data" / "hh-harmless.train.jsonl.gz"
            settings["model.tokenizer"] = arguments.data / "tokenizers" / "tinyllama"
        plan = json.loads(product.run("plan", settings, "--json"))
        is_bf16 = plan["precision"] == "bf16"
        work = 0.0
        for index, (mode, changes) in enumerate(MODES.items()):
            folder = scratch / f"run-{index}"
            command = [product.BINARY, *product.arguments_for("train", settings | changes | {"output.dir": folder})]
            variables = os.environ | {"PREFOPT_CACHE": str(scratch / f"cache-{index}")}
            try:
                steps = workloads.train_without_saving(command, folder, arguments.steps, variables)[arguments.warm_up :]
            except RuntimeError as error:
                print(error, file=sys.stderr)
                print(f"| {mode} | failed | | | |", flush=True)
                continue
            seconds = statistics.mean(step["perf/seconds_per_step"] for step in steps)
            # Every mode does the same useful work. Each run measures a CPU's peak anew, so the first one's counts.
            work = work or statistics.mean(step["perf/mfu"] * step["perf/seconds_per_step"] for step in steps)
            padding = statistics.fmean(
                (step["padding_fraction"] for step in steps), [step["tokens_computed"] for step in steps]
            )
            print(
                f"| {mode} | {seconds:.3g} | {work / seconds:.1%} | {padding:.1%} | {steps[-1]['compile/plans']} |",
                flush=True,
            )
            # In bf16 the rounding of one step's loss is near the limit, so there the steps' mean is compared.
            compared = steps if is_bf16 else steps[-1:]
            losses.append(statistics.mean(step["loss"] for step in compared))
    if len(losses) < len(MODES):
        sys.exit("a mode failed")
    gap = max(losses) - min(losses)
    print(f"\n{plan['device']}, {plan['precision']}; losses within {gap:.1e}")
    if gap > (1e-2 if is_bf16 else 1e-4):
        sys.exit("the modes do not train alike")


if __name__ == "__main__":
    main()
