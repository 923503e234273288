"""8-bit AdamW beside AdamW: the time and the peak of a step, and held-out results by seed. Run nothing else.

--repeats is also the number of seeds.
"""

import json
import statistics
import subprocess
from pathlib import Path

import product
import workloads
from large_models import print_tables, print_times

CASES: dict[str, product.Settings] = {name: {"training.optimizer": name} for name in ("adamw", "adamw_8bit")}
METRICS = ("eval_loss", "eval_rewards/accuracies")


def cost(data: Path, scratch: Path, repeats: int) -> None:
    settings = workloads.random_model("135M", scratch) | workloads.harmless(data)
    print_times(settings | {"data.max_rows": 48, "training.max_steps": 6}, CASES, scratch, repeats)


def compare(config: str, changes: product.Settings, scratch: Path, seeds: int) -> None:
    """The spread over the seeds, which order the rows, is the noise that a difference is held against."""
    print(f"| optimizer | {' | '.join(METRICS)} |\n" + "|---" * (1 + len(METRICS)) + "|")
    for name, case in CASES.items():
        results = []
        for seed in range(seeds):
            settings = changes | case | {"training.seed": seed, "output.dir": str(scratch), "output.overwrite": True}
            overrides = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
            subprocess.run([product.BINARY, "train", config, *overrides], check=True, capture_output=True)
            results.append([line for line in product.read_rows(scratch / "metrics.jsonl") if "eval_loss" in line][-1])
        cells = [[result[metric] for result in results] for metric in METRICS]
        texts = [f"{statistics.mean(each):.4f} ({', '.join(f'{one:.4f}' for one in each)})" for each in cells]
        print(f"| {name} | {' | '.join(texts)} |", flush=True)


def quickstart(_: Path, scratch: Path, seeds: int) -> None:
    compare("configs/quickstart.yaml", {"output.sample_prompts": [], "output.check_prompts": 0}, scratch, seeds)


def harmless(data: Path, scratch: Path, seeds: int) -> None:
    """DPO on all weights of SmolLM2-135M-Instruct, for 32 steps in bf16."""
    changes: product.Settings = {
        "data.train": str(data / "data" / "hh-harmless.train.jsonl.gz"),
        "data.eval": str(data / "data" / "hh-harmless.eval.jsonl.gz"),
        "data.max_rows": 256,
        "training.precision": "bf16",
        "objective.sft_weight": 0,
        "training.epochs": 1,
        "output.sample_prompts": [],
        "output.check_prompts": 0,
    }
    compare("configs/quickstart.yaml", changes, scratch, seeds)


if __name__ == "__main__":
    print_tables("optimizers", __doc__, [cost, quickstart, harmless])
