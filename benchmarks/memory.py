"""`prefopt plan` beside the measured peak, runs within a limit, and how time and memory grow. Run nothing else."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import product
import workloads
from product import Row, Settings
from workloads import LORA

# Every row is drawn in each step, so the peak is the same each time.
PRIVATE = workloads.PRIVATE | {"data.max_rows": 8}


def plan(settings: Settings) -> Row:
    return dict(json.loads(product.run("plan", {"data.shuffle": False, "training.device": "cpu"} | settings, "--json")))


def plans_beside_peaks(data: Path, scratch: Path) -> None:
    common = workloads.harmless(data)
    common["model.path"] = workloads.saved_random_model(common, scratch)
    long = workloads.long_answers(data) | {"data.max_rows": 2, "training.max_steps": 1}
    cases = {
        "all weights": {},
        "LoRA": LORA,
        "all weights, every layer recomputed": {"training.gradient_checkpointing": True},
        "LoRA, every layer recomputed": LORA | {"training.gradient_checkpointing": True},
        "all weights, private": PRIVATE,
        "LoRA, private": LORA | PRIVATE,
        "all weights, two ranks, sharded": {"distributed.processes": 2, "distributed.shard": "optimizer"},
        "all weights, within 3GB": {"training.memory_limit": "3GB"},
        "LoRA, within 1.5GB": LORA | {"training.memory_limit": "1.5GB"},
        "LoRA, two rows of sharegpt, within 1.2GB": long | LORA | {"training.memory_limit": "1.2GB"},
    }
    for shape in ("hybrid-150M", "mixture-400M", "gemma4-200M"):
        (scratch / shape).mkdir()
        model = workloads.random_model(shape, scratch / shape) | {"model.tokenizer": common["model.tokenizer"]}
        cases[shape] = model | {"training.max_steps": 1}
        cases[f"{shape}, LoRA, recomputed"] = cases[shape] | LORA | {"training.gradient_checkpointing": True}
    print("| run | planned | measured | off by | tokens a micro-batch | layers recomputed | seconds | the plan's |")
    print("|---|---|---|---|---|---|---|---|")
    for name, case in cases.items():
        start = time.perf_counter()
        planned = plan(common | case)
        plan_seconds = time.perf_counter() - start
        with tempfile.TemporaryDirectory(dir=scratch) as folder:  # A private run's is never replaced.
            product.train(common | case, Path(folder))
            summary = product.summary_of(Path(folder))
        peak = summary["peak_memory_bytes"]
        print(
            f"| {name} | {planned['peak_bytes'] / 1e9:.2f} GB | {peak / 1e9:.2f} GB "
            f"| {planned['peak_bytes'] / peak - 1:+.1%} | {planned['micro_batch_tokens']} "
            f"| {planned['recomputed_layers']} | {summary['train_seconds']:.1f} | {plan_seconds:.2f} |",
            flush=True,
        )
        if summary["memory_retries"] > 0:
            print(f"({summary['memory_retries']} steps ran out of memory, and were done again)")


def flatness(data: Path, scratch: Path) -> None:
    ten_epochs = {"data.max_rows": 200, "data.shuffle": True, "training.max_steps": 1000}
    settings = workloads.random_model("2M", scratch) | workloads.harmless(data, batch=2) | ten_epochs
    steps = product.train(settings, scratch / "run")
    peaks = (f"{steps[step - 1]['memory/peak_bytes'] / 1e6:.1f} MB at {step}" for step in (1, 100, 200, 500, 1000))
    print("the peak by step: " + ", ".join(peaks))


def growth(_: Path, scratch: Path) -> None:
    print("| shape | rows | tokens a text | seconds | times | arithmetic, times | peak | planned |")
    print("|---|---|---|---|---|---|---|---|")
    for shape, sizes in {"18M": [(8, 200), (8, 2000)], "2M": [(64, 200), (640, 200)]}.items():
        first = None
        for rows, length in sizes:
            path = product.write_rows(scratch / "rows.jsonl", workloads.even_rows(rows, length // 2, length // 2))
            settings = workloads.random_model(shape, scratch) | {
                "data.train": path,
                "data.max_length": length,
                "training.effective_batch_size": 4,
                "training.batch_size": 1,
            }
            steps = product.train(settings, scratch / "run")
            summary = product.summary_of(scratch / "run")
            seconds = summary["train_seconds"]
            work = summary["peak_flops"] * sum(step["perf/mfu"] * step["perf/seconds_per_step"] for step in steps)
            first = first or (seconds, work)
            print(
                f"| {shape} | {rows} | {length} | {seconds:.1f} | {seconds / first[0]:.1f} | {work / first[1]:.1f} "
                f"| {summary['peak_memory_bytes'] / 1e9:.2f} GB | {plan(settings)['peak_bytes'] / 1e9:.2f} GB |"
            )


def cluster_estimates(_: Path, scratch: Path) -> None:
    rows = product.write_rows(scratch / "rows.jsonl", workloads.even_rows(64, 1, 1023))
    parts = ["weights", "gradients", "optimizer", "activations", "head", "privacy", "program"]
    print(f"| config | batch | {' | '.join(parts)} | total | layers recomputed | fits |\n{'|---' * (len(parts) + 5)}|")
    for name in ("tinyllama", "smollm3", "mistral"):
        for size, accumulation in ((8, 8), (4, 16)):
            settings = workloads.random_model(name, scratch) | {
                "data.train": rows,
                "training.device": "cuda",
                "training.batch_size": size,
                "training.gradient_accumulation_steps": accumulation,
            }
            config = product.ROOT / "slurm" / "configs" / f"{name}-dp.yaml"
            overrides = product.arguments_for("plan", settings)[2:]
            planned = json.loads(product.call("plan", config, *overrides, "--memory", "80GB", "--json"))
            sizes = [*(planned["bytes"][part] for part in parts), planned["peak_bytes"]]
            print(
                f"| {name} | {size} × {accumulation} | {' | '.join(f'{each / 1e9:.1f}' for each in sizes)} "
                f"| {planned['recomputed_layers']} | {'yes' if planned['fits'] else 'no'} |"
            )


def main() -> None:
    tables = {"peaks": plans_beside_peaks, "flatness": flatness, "growth": growth, "clusters": cluster_estimates}
    parser = argparse.ArgumentParser(prog="scripts/benchmark memory", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    arguments = workloads.parse_with_data(parser)
    for name in arguments.tables:
        with tempfile.TemporaryDirectory() as scratch:
            tables[name](arguments.data, Path(scratch))
        print(flush=True)


if __name__ == "__main__":
    main()
