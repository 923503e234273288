"""The memory and the time of QLoRA and of ZeRO-3, and what `plan` says of large models. Run nothing else meanwhile."""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import product
import workloads
from memory import plan
from product import Row, Settings
from workloads import LORA

QLORA = LORA | {"model.quantization": "nf4"}


def run(settings: Settings, scratch: Path) -> Row:
    steps = product.train(settings, scratch / "run")
    return product.summary_of(scratch / "run") | {"loss": steps[-1]["loss"]}


def print_times(settings: Settings, cases: dict[str, Settings], scratch: Path, repeats: int) -> None:
    """In turns, relative to the first case."""
    runs: dict[str, list[Row]] = {name: [] for name in cases}
    for _ in range(repeats):
        for name, case in cases.items():
            runs[name].append(run(settings | case, scratch))
    medians = {name: statistics.median(each["train_seconds"] for each in runs[name]) for name in cases}
    print("| run | median seconds | relative | planned | peak | last loss |\n|---|---|---|---|---|---|")
    for name, case in cases.items():
        print(
            f"| {name} | {medians[name]:.1f} | {medians[name] / next(iter(medians.values())):.2f} "
            f"| {plan(settings | case)['peak_bytes'] / 1e9:.2f} GB | {runs[name][0]['peak_memory_bytes'] / 1e9:.2f} GB "
            f"| {runs[name][0]['loss']:.6f} |"
        )


def qlora_time(data: Path, scratch: Path, repeats: int) -> None:
    settings = workloads.random_model("135M", scratch) | workloads.harmless(data)
    print_times(settings, {"LoRA": LORA, "QLoRA": QLORA}, scratch, repeats)


def qlora_memory(data: Path, scratch: Path, _: int) -> None:
    """One step on the first pair of hh-harmless."""
    step = workloads.harmless(data, batch=1) | QLORA | {"data.max_rows": 1, "training.max_steps": 1}
    cases = {
        "SmolLM3-3B": step | {"model.path": "HuggingFaceTB/SmolLM3-3B", "model.tokenizer": None},
        "the 8B shape": workloads.random_model("8B", scratch) | step,
    }
    print("| model | limit | planned | peak | layers recomputed | seconds to load | to train |\n" + "|---" * 7 + "|")
    for (name, case), limit in zip(cases.items(), ("4GB", "10GB"), strict=True):
        settings = case | {"training.memory_limit": limit}
        planned, summary = plan(settings), run(settings, scratch)
        print(
            f"| {name} | {limit} | {planned['peak_bytes'] / 1e9:.2f} GB | {summary['peak_memory_bytes'] / 1e9:.2f} GB "
            f"| {planned['recomputed_layers']} | {summary['load_seconds']:.0f} | {summary['train_seconds']:.0f} |",
            flush=True,
        )


def sharding_time(data: Path, scratch: Path, repeats: int) -> None:
    settings = workloads.random_model("135M", scratch) | workloads.harmless(data, batch=16)
    settings |= {"distributed.processes": 2, "training.threads": 1}
    print_times(settings, {name: {"distributed.shard": name} for name in ("none", "full")}, scratch, repeats)


def sharding_memory(_: Path, scratch: Path, __: int) -> None:
    """Four ranks, each with one short pair a step."""
    rows = {"data.train": product.OWN_ROWS, "data.max_rows": 8, "training.effective_batch_size": 4}
    rows |= {"distributed.processes": 4, "training.threads": 1}
    idle = run(rows | {"model.path": product.TINY_MODEL}, scratch)["peak_memory_bytes"]
    print(f"a rank of the tiny model takes {idle / 1e9:.2f} GB\n")
    print("| sharding | planned | a rank's peak | beyond that, relative to none |\n|---|---|---|---|")
    peaks = []
    for name in ("none", "optimizer", "full"):
        settings = workloads.random_model("deep-200M", scratch) | rows | {"distributed.shard": name}
        peaks.append(run(settings, scratch)["peak_memory_bytes"])
        print(
            f"| {name} | {plan(settings)['peak_bytes'] / 1e9:.2f} GB | {peaks[-1] / 1e9:.2f} GB "
            f"| {(peaks[-1] - idle) / (peaks[0] - idle):.0%} |"
        )


def estimates(_: Path, scratch: Path, __: int) -> None:
    """Pairs of two texts of 2,048 tokens that share next to nothing."""
    rows = product.write_rows(scratch / "rows.jsonl", workloads.even_rows(64, 1, 2047))
    jobs = [("QLoRA", QLORA, shape, 1, size) for shape, size in (("8B", 12), ("32B", 32), ("70B", 80))]
    whole = [("3B", 1, 24), ("8B", 1, 80), ("32B", 8, 80), ("32B", 16, 80), ("70B", 32, 80)]
    jobs += [("LoRA", LORA, "70B", 8, 80), *(("all weights", {}, *job) for job in whole)]
    print("| job | GPUs | sharding | a rank's bound | the host's | layers recomputed | fits |\n" + "|---" * 7 + "|")
    for name, job, shape, ranks, size in jobs:
        settings = workloads.random_model(shape, scratch) | job | {"data.train": rows, "data.max_length": 2048}
        settings |= {"training.device": "cuda", "training.effective_batch_size": 64}
        planned = json.loads(product.run("plan", settings, "--ranks", str(ranks), "--memory", f"{size}GB", "--json"))
        print(
            f"| {name}, {shape} | {ranks} × {size} GB | {planned['shard']} | {planned['bound_bytes'] / 1e9:.1f} GB "
            f"| {planned['host_bytes'] / 1e9:.0f} GB "
            f"| {planned['recomputed_layers']} of {planned['layers']} | {'yes' if planned['fits'] else 'no'} |"
        )


def print_tables(name: str, description: str, functions: list[Callable[[Path, Path, int], None]]) -> None:
    """Runs the tables that the command line names. Each gets the test data, a folder and the number of repeats."""
    tables = {table.__name__.replace("_", "-"): table for table in functions}
    parser = argparse.ArgumentParser(prog=f"scripts/benchmark {name}", description=description)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = workloads.parse_with_data(parser)
    for table in arguments.tables:
        with tempfile.TemporaryDirectory() as scratch:
            tables[table](arguments.data, Path(scratch), arguments.repeats)
        print(flush=True)


if __name__ == "__main__":
    print_tables("large", __doc__, [qlora_time, qlora_memory, sharding_time, sharding_memory, estimates])
