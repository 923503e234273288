"""Distillation on GSM8K's rows, or on the quickstart's short ones, in fp32 on the CPU, by prefopt and by TRL.

Loading is not timed, but the teacher's own pass is. Run nothing else meanwhile.
"""

import argparse
import tempfile
from pathlib import Path

import product
import torch
import workloads
from grpo import make_rows, run_trl
from huggingface_hub import snapshot_download
from product import Row, Settings

JOBS = ("answers", "samples", "system", "system-short")


def make_job(name: str, data: Path, student: Path, count: int, scratch: Path) -> Settings:
    prompts = make_rows(data, student, count, 0)
    if name == "samples":
        return {"data.train": product.write_rows(scratch / "rows.jsonl", prompts), "online.max_tokens": 64}
    problems = product.read_rows(data / "data" / "gsm8k.jsonl.gz")
    rows = [
        {"messages": [*row["prompt"], {"role": "assistant", "content": problem["answer"]}]}
        for row, problem in zip(prompts, problems, strict=False)
    ]
    if name == "system-short":
        short = product.read_rows(product.OWN_ROWS.with_name("short-sentences.train.jsonl"))
        rows = [{"messages": row["prompt"] + row["chosen"]} for row in short[:count]]
    settings: Settings = {"data.train": product.write_rows(scratch / "rows.jsonl", rows)}
    if name == "answers":
        return settings
    (scratch / "system.txt").write_text(make_rows(data, student, 1, 800)[0]["prompt"][0]["content"])
    return settings | {"model.teacher": "self", "model.teacher_system": scratch / "system.txt", "lora.rank": 16}


def print_line(job: str, name: str, run: Row, our_seconds: float) -> None:
    figures = f"{run['seconds']:.1f} | {run['seconds'] / our_seconds:.2f} | {run['peak_bytes'] / 1e9:.1f}"
    print(f"| {job} | {name} | {figures} | {run['losses'][0]:.5f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark distillation", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--rows", type=int, default=16, help="the rows of a step")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--micro-batches", type=int, nargs="*", default=[1, 4], help="TRL's sizes to try")
    arguments = workloads.parse_with_data(parser)
    student, teacher = (
        Path(snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=["*.json", "*.safetensors"]))
        for size in ("135M", "360M")
    )
    print(f"{workloads.describe_processor()}, {torch.get_num_threads()} threads\n")
    print("| job | trainer | seconds | times prefopt's | peak, GB | first loss |\n" + "|---" * 6 + "|")
    for job in arguments.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            settings: Settings = {
                "model.path": student,
                "model.teacher": teacher,
                "objective.algo": "distill",
                "training.effective_batch_size": arguments.rows,
                "training.max_steps": arguments.steps,
                "training.learning_rate": 1e-6,
                "training.threads": torch.get_num_threads(),
            }
            settings |= make_job(job, arguments.data, student, arguments.rows * arguments.steps, Path(scratch))
            losses = [line["loss"] for line in product.train(settings, Path(scratch) / "run")]
            summary = product.summary_of(Path(scratch) / "run")
            ours = {"seconds": summary["train_seconds"], "peak_bytes": summary["peak_memory_bytes"], "losses": losses}
            print_line(job, "prefopt", ours, ours["seconds"])
            for size in arguments.micro_batches:
                print_line(job, f"TRL, micro-batches of {size}", run_trl(settings, size), ours["seconds"])


if __name__ == "__main__":
    main()
