"""Trains the two shipped configs for distillation, and judges the results on prompts that they never saw."""

import argparse
import json
import tempfile
from pathlib import Path

import answers
import product
from product import Settings

STUDENT, TEACHER = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
DATA = product.ROOT / "configs" / "data"


def overrides(settings: Settings) -> list[str]:
    return [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]


def teachers_rows(side: str, scratch: Path) -> Path:
    """The teacher's greedy answers to one file of prompts."""
    prompts = DATA / f"json-fields.{side}.jsonl"
    made = product.call("generate", TEACHER, "--prompts", prompts, "--max-tokens", "48", "--json").splitlines()
    rows = [{"prompt": line["prompt"], "completion": line["text"]} for line in map(json.loads, made)]
    return product.write_rows(scratch / f"{side}.jsonl", rows)


def json_students(scratch: Path) -> None:
    config = product.ROOT / "configs" / "json-distill.yaml"
    on_text: Settings = {f"data.{side}": teachers_rows(side, scratch) for side in ("train", "eval")}
    cases = {
        "SFT on the teacher's text": on_text
        | {"objective.algo": "sft", "model.teacher": None, "online.max_tokens": 256},
        "distilled on the teacher's text": on_text | {"online.max_tokens": 512},
        "distilled on its own samples": {},
    }
    models: dict[str, str | Path] = {"the teacher": TEACHER, "the student before": STUDENT}
    for number, (name, case) in enumerate(cases.items()):
        models[name] = scratch / f"run-{number}"
        product.call("train", config, *overrides(case | {"output.dir": models[name], "output.check_prompts": 0}))
    print("| model | right objects | KL on the teacher's answers | agreement | training, s |\n" + "|---" * 5 + "|")
    for name, model in models.items():
        prompts = ["--prompts", str(DATA / "json-fields.eval.jsonl"), "--max-tokens", "48"]
        right = json.loads(
            product.call("eval", model, *prompts, "--judge", "{check: json, column: expected}", "--json")
        )
        settings = overrides(on_text | {"online.max_tokens": 512})
        near = json.loads(product.call("eval", config, *settings, "--model", model, "--json"))
        seconds = f"{product.summary_of(model)['train_seconds']:.0f}" if isinstance(model, Path) else ""
        print(
            f"| {name} | {right['pass_rate']:.1%} ({100 * right['pass_rate_low']:.1f} to "
            f"{100 * right['pass_rate_high']:.1f}) | {near['eval_kl']:.3f} "
            f"| {near['eval_agreement']:.1%} | {seconds} |",
            flush=True,
        )


def system_prompt(scratch: Path) -> None:
    product.call("train", product.ROOT / "configs" / "system-prompt.yaml", *overrides({"output.dir": scratch / "run"}))
    system = (DATA / "librarian.system.txt").read_text().rstrip()
    print("| model | brief, of 60 | right | the same answer as the base with the prompt |\n" + "|---" * 4 + "|")
    prompted = answers.answer(STUDENT, "--system", system)
    cases = {"the base": answers.answer(STUDENT), "the base with the prompt": prompted}
    for name, made in (cases | {"the adapter without it": answers.answer(scratch / "run")}).items():
        same = sum(one["text"] == other["text"] for one, other in zip(made, prompted, strict=True))
        answers.report(name, made, str(same), None)
    print(f"\nThe training took {product.summary_of(scratch / 'run')['train_seconds']:.0f} s.")


def main() -> None:
    tables = {"json": json_students, "system-prompt": system_prompt}
    parser = argparse.ArgumentParser(prog="scripts/benchmark students", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--out", type=Path, help="a new folder that keeps the runs")
    arguments = parser.parse_args()
    for name in arguments.tables:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.out or Path(scratch)) / name
            folder.mkdir(parents=True)
            tables[name](folder)
        print(flush=True)


if __name__ == "__main__":
    main()
