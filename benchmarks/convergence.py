"""The first steps of configs/hh-dpo.yaml in prefopt and in TRL, on the same pairs in file order."""

import argparse
import re
import tempfile
from pathlib import Path

import huggingface_hub
import peers
import product
import workloads
import yaml

ROLES = {"Human": "user", "Assistant": "assistant"}


def as_chat(row: product.Row) -> product.Row:
    """An hh-rlhf row as messages, made without prefopt."""
    split = peers.split_transcript(row)
    turns = re.split(r"\n\n(Human|Assistant):", split["prompt"])[1:-2]
    prompt = [{"role": ROLES[who], "content": text.strip()} for who, text in zip(turns[::2], turns[1::2], strict=True)]
    return {"prompt": prompt} | {
        side: [{"role": "assistant", "content": split[side].strip()}] for side in ("chosen", "rejected")
    }


def plot(ours: list[float], theirs: list[float]) -> str:
    low, high = min(ours + theirs), max(ours + theirs)

    def x(step: int) -> float:
        return round(60 + 440 * step / (len(ours) - 1), 1)

    def y(loss: float) -> float:
        return round(200 - 160 * (loss - low) / (high - low), 1)

    levels = [low + (high - low) * part / 4 for part in range(5)]
    line = " ".join(f"{x(step)},{y(loss)}" for step, loss in enumerate(ours))
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="520" height="245" font-family="sans-serif" font-size="12">',
        '<rect width="520" height="245" fill="white"/>',
        '<text x="60" y="20">DPO loss by step: <tspan fill="#256fd0">— prefopt</tspan>',
        '<tspan fill="#d0451b">○ TRL</tspan></text>',
        *(f'<path d="M55 {y(v)}H505" stroke="#ddd"/><text x="14" y="{y(v) + 4:.1f}">{v:.3f}</text>' for v in levels),
        *(f'<text x="{x(step)}" y="228" text-anchor="middle">{step + 1}</text>' for step in range(len(ours))),
        f'<polyline points="{line}" fill="none" stroke="#256fd0" stroke-width="2"/>',
        *(f'<circle cx="{x(step)}" cy="{y(v)}" r="5" fill="none" stroke="#d0451b"/>' for step, v in enumerate(theirs)),
    ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=8, help="the config's own is 32")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    arguments = workloads.parse_with_data(parser)
    config = yaml.safe_load((product.ROOT / "configs" / "hh-dpo.yaml").read_text())
    patterns = ["*.json", "model.safetensors"]
    path = arguments.data / "data" / "hh-harmless.train.jsonl.gz"
    settings = {
        "model.path": huggingface_hub.snapshot_download(config["model"]["path"], allow_patterns=patterns),
        "data.train": path,
        "data.as_chat": True,
        "data.max_rows": arguments.steps * arguments.batch,
        "objective.beta": config["objective"]["beta"],
        "training.effective_batch_size": arguments.batch,
        "training.max_steps": arguments.steps,
        "training.learning_rate": config["training"]["learning_rate"],
        "training.lr_scheduler": config["training"]["lr_scheduler"],
        "training.warmup_steps": 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        ours = [line["loss"] for line in product.train(settings, Path(folder))]
    trainer = peers.make_trainer(
        settings, [as_chat(row) for row in product.read_rows(path)[: settings["data.max_rows"]]]
    )
    trainer.train()
    theirs = [line["loss"] for line in peers.step_logs(trainer)]

    print("| step | prefopt | TRL |\n|---|---|---|")
    for step, (a, b) in enumerate(zip(ours, theirs, strict=True), 1):
        print(f"| {step} | {a:.6f} | {b:.6f} |")
    print(f"\nthe losses differ by at most {max(abs(a - b) for a, b in zip(ours, theirs, strict=True)):.1e}")
    if arguments.plot:
        arguments.plot.write_text(plot(ours, theirs))


if __name__ == "__main__":
    main()
