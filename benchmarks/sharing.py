"""How many tokens multi-turn chats take, and how long it takes to build and cut large tries.

The tries are timed on a model of two million parameters, where they weigh far more than on any real one.
"""

import argparse
import json
import tempfile
from importlib.resources import files
from pathlib import Path

import peers
import product
import workloads
from product import Settings

CHATS = 512


def tokens_run(settings: Settings) -> tuple[int, int]:
    sharing = json.loads(product.call(*product.arguments_for("plan", settings), "--json"))["sharing"]
    return sharing["tokens_run"], sharing["tokens_alone"]


def print_chats(settings: Settings, folder: Path) -> None:
    """Every assistant turn is scored. Qwen3's template opens the last one with an empty thought, and no earlier one."""
    transcripts = (row["chosen"] for row in product.read_rows(settings["data.train"]))
    chats = [{"chosen": text, "rejected": text + " No."} for text in transcripts if text.count("\n\nAssistant:") > 1]
    settings = settings | {"data.train": product.write_rows(folder / "chats.jsonl", chats[:CHATS])}
    settings |= {"objective.algo": "sft", "data.as_chat": True, "data.max_length": 8192, "data.max_rows": CHATS}
    settings |= {"training.effective_batch_size": 16, "training.max_steps": CHATS // 16}
    print("| template | each chat once | each turn by itself | prefopt | relative to once |\n|---|---|---|---|---|")
    for name in ("qwen2_5", "qwen3"):
        template = {"model.chat_template": str(files("trl") / "chat_templates" / f"{name}.jinja")}
        _, once = tokens_run(settings | template)
        run, alone = tokens_run(settings | template | {"data.train_on": "all"})
        print(f"| {name} | {once} | {alone} | {run} | {run / once:.2f} |", flush=True)


def print_times(settings: Settings, folder: Path) -> None:
    pairs = [peers.split_transcript(row) for row in product.read_rows(settings["data.train"])]
    system = "Answer with care, and say what you do not know. " * 16
    steps = {
        "4,096 pairs": [
            pairs[index % len(pairs)] | {"prompt": f"{system}{index}{pairs[index % len(pairs)]['prompt']}"}
            for index in range(4096)
        ],
        "100,000 answers to one prompt": [
            {"prompt": system, "chosen": str(number), "rejected": str(number + 1)} for number in range(0, 100_000, 2)
        ],
    }
    print("| step | seconds | of which cutting and collating | share |\n|---|---|---|---|")
    for name, rows in steps.items():
        step = {"data.train": product.write_rows(folder / "rows.jsonl", rows), "data.max_rows": len(rows)}
        step |= {"training.effective_batch_size": len(rows), "training.max_steps": 1, "objective.algo": "simpo"}
        product.train(settings | step, folder / "run", "--profile")
        summary = product.summary_of(folder / "run")
        seconds, collating = summary["train_seconds"], summary["profile"]["phases"]["collate"]["seconds"]
        print(f"| {name} | {seconds:.1f} | {collating:.3f} | {collating / seconds:.2%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark sharing", description=__doc__)
    parser.add_argument("--only", choices=["chats", "times"])
    arguments = workloads.parse_with_data(parser)
    with tempfile.TemporaryDirectory() as scratch:
        settings = workloads.random_model("2M", Path(scratch)) | workloads.harmless(arguments.data)
        for name, part in {"chats": print_chats, "times": print_times}.items():
            if arguments.only in (None, name):
                part(settings, Path(scratch))
                print()


if __name__ == "__main__":
    main()
