"""Held-out accuracy of LoRA DPO on SmolLM2-135M-Instruct and PandaLM, at ε = 1, at ε = 8 and without privacy."""

import argparse
import json
import tempfile
from pathlib import Path

import product
import workloads
from product import Settings

CASES: dict[str, Settings] = {
    "ε = 1": {"privacy.dp_enabled": True, "privacy.epsilon": 1},
    "ε = 8": {"privacy.dp_enabled": True, "privacy.epsilon": 8},
    "none": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark privacy-utility", description=__doc__)
    parser.add_argument("--steps", type=int, default=4)
    arguments = workloads.parse_with_data(parser)
    settings: Settings = {
        "model.path": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "data.train": arguments.data / "data" / "pandalm.train.jsonl",
        "data.eval": arguments.data / "data" / "pandalm.eval.jsonl",
        "data.columns": ["question", "better", "worse"],
        "data.as_chat": True,
        "data.max_length": 96,
        "data.shuffle": True,
        "lora.rank": 4,
        "lora.targets": ["q_proj", "v_proj"],
        "training.effective_batch_size": 64,
        "training.max_steps": arguments.steps,
        "training.learning_rate": 2e-3,
    }
    print("| privacy | σ | held-out pairs | loss | reward accuracy | preference accuracy, before and after |")
    print("|---|---|---|---|---|---|")
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            product.train(settings | case, Path(folder))
            summary = json.loads((Path(folder) / "summary.json").read_text())
        first, last = summary["initial_metrics"], summary["final_metrics"]
        print(
            f"| {name} | {summary.get('privacy', {}).get('noise_multiplier', 0):.2f} "
            f"| {summary['data']['eval_examples']} | {last['eval_loss']:.3f} | {last['eval_rewards/accuracies']:.3f} "
            f"| {first['eval_preference_accuracy']:.3f}, {last['eval_preference_accuracy']:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
