"""Flips a tenth of PandaLM's labels, and counts how many of them lead the audit's list, and the list by final loss.

It then trains without the audit's worst tenth. Run nothing else meanwhile.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from pathlib import Path

import product
import workloads
from product import Row

SETTINGS = {
    "model.path": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "data.as_chat": True,
    "data.max_length": 512,
    "data.deduplicate": True,
    "data.columns": ["question", "better", "worse"],
    "lora.rank": 16,
    "training.effective_batch_size": 16,
    "training.learning_rate": 3e-4,
    "output.check_prompts": 0,
}


def describe_accuracy(summary: Row) -> str:
    value, low, high = (summary["final_metrics"][f"eval_rewards/accuracies{end}"] for end in ("", "_low", "_high"))
    return f"{value:.1%} ({low:.1%} to {high:.1%})"


def main() -> None:
    data = workloads.parse_with_data(argparse.ArgumentParser(prog="scripts/benchmark audit", description=__doc__)).data
    # A flipped copy would contradict its original, and give itself away.
    distinct = {
        (row["question"], row["better"], row["worse"]): row
        for row in product.read_rows(data / "data" / "pandalm.train.jsonl")
    }
    rows = list(distinct.values())
    flipped = set(random.Random(0).sample(range(1, len(rows) + 1), len(rows) // 10))
    for number in flipped:
        row = rows[number - 1]
        row["better"], row["worse"] = row["worse"], row["better"]

    def report(name: str, ranked: list[Row]) -> None:
        shares = [
            f"{sum(row['row'] in flipped for row in ranked[:top]) / top:.0%} of the first {top}"
            for top in (20, len(flipped))
        ]
        print(f"{name}: {', '.join(shares)} are flipped, of {len(ranked)} rows", flush=True)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        noisy = product.write_rows(scratch / "noisy.jsonl", rows)
        settings = SETTINGS | {
            "data.train": noisy,
            "data.eval": data / "data" / "pandalm.eval.jsonl",
            "output.dir": scratch / "run",
        }
        planned = json.loads(product.run("plan", settings, "--json"))["time"]
        product.call(*product.arguments_for("train", settings), cache=str(scratch / "cache"))
        summary = product.summary_of(scratch / "run")
        print(
            f"one epoch: {summary['train_seconds']:.0f} s, planned as {planned['reference'] + planned['steps']:.0f} s"
        )
        print(f"held-out accuracy with all rows: {describe_accuracy(summary)}", flush=True)

        start = time.perf_counter()
        listed = product.call("audit", scratch / "run", "--json", "--write", scratch / "clean.jsonl", "--drop", "0.1")
        print(f"the audit: {time.perf_counter() - start:.0f} s")
        audited = [json.loads(line) for line in listed.splitlines()]
        report("by the audit's score", audited)
        report("by the harm to held-out rows", sorted(audited, key=lambda row: -row["harm"]))

        # Outside its run's folder, the adapter can be evaluated on the rows that it was trained on.
        adapter = shutil.copytree(scratch / "run" / "adapter", scratch / "adapter")
        pairs = scratch / "pairs.jsonl"
        product.run("eval", settings | {"data.eval": noisy}, "--model", str(adapter), "--pairs", str(pairs))
        report("by the final loss", sorted(product.read_rows(pairs), key=lambda row: -row["loss"]))

        product.run("train", settings | {"data.train": scratch / "clean.jsonl", "output.dir": scratch / "clean"})
        print(f"held-out accuracy without the worst tenth: {describe_accuracy(product.summary_of(scratch / 'clean'))}")


if __name__ == "__main__":
    main()
