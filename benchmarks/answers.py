"""Trains the quickstart under several settings, and counts brief and right answers to questions that it never saw."""

import argparse
import json
import re
import tempfile
from pathlib import Path

import product
from product import Row, Settings

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Model-written, each with the words that a right answer may contain.
QUESTIONS = Path(__file__).with_name("unseen-questions.jsonl")
MOST_BRIEF_WORDS = 10

DPO_ALONE: Settings = {"objective.sft_weight": 0}
CASES: dict[str, Settings] = {
    "quickstart": {},
    "seed-1": {"training.seed": 1},
    "dpo-alone": DPO_ALONE,
    "dpo-alone-beta-0.5": DPO_ALONE | {"objective.beta": 0.5},
    "rate-2e-4": {"training.learning_rate": 2e-4},
    "lora-rate-4e-4": {"lora.rank": 16, "training.learning_rate": 4e-4},
    "sft-alone": {"objective.algo": "sft", "objective.sft_weight": 0},
    "bare-answers": {
        "data.train": product.OWN_ROWS,
        "data.eval": product.OWN_ROWS.with_name("short-answers.eval.jsonl"),
    },
}


def answer(model: str | Path, *flags: str) -> list[Row]:
    lines = product.call("generate", model, "--prompts", QUESTIONS, "--max-tokens", "48", "--json", *flags).splitlines()
    return [json.loads(line) for line in lines]


def is_brief(made: Row) -> bool:
    return made["finish_reason"] == "stop" and len(made["text"].split()) <= MOST_BRIEF_WORDS


def is_right(made: Row, question: Row) -> bool:
    return any(re.search(rf"\b{re.escape(word)}\b", made["text"], re.IGNORECASE) for word in question["accepted"])


def report(name: str, answers: list[Row], accuracy: str, out: Path | None) -> None:
    right = sum(is_right(*pair) for pair in zip(answers, product.read_rows(QUESTIONS), strict=True))
    print(f"| {name} | {sum(map(is_brief, answers))} | {right} | {accuracy} |", flush=True)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        product.write_rows(out / f"{name}.jsonl", [{key: made[key] for key in ("prompt", "text")} for made in answers])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark answers", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=["untrained", *CASES], default=["untrained", *CASES])
    parser.add_argument("--out", type=Path, help="a folder for each case's answers")
    arguments = parser.parse_args()
    print("| case | brief | right | held-out reward accuracy |\n|---|---|---|---|")
    for name in arguments.cases:
        if name == "untrained":
            report(name, answer(BASE), "", arguments.out)
            continue
        with tempfile.TemporaryDirectory() as folder:
            rows = {
                f"data.{side}": product.OWN_ROWS.with_name(f"short-sentences.{side}.jsonl")
                for side in ("train", "eval")
            }
            settings = rows | CASES[name] | {"output.dir": folder, "output.sample_prompts": []}
            overrides = [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]
            product.call("train", product.ROOT / "configs" / "quickstart.yaml", *overrides)
            accuracy = product.summary_of(Path(folder))["final_metrics"].get("eval_rewards/accuracies")
            report(name, answer(folder), "" if accuracy is None else f"{accuracy:.0%}", arguments.out)


if __name__ == "__main__":
    main()
