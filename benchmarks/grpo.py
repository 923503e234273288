"""Whole GRPO steps on GSM8K's questions in fp32 on the CPU, by prefopt and by TRL in turns. Loading is not timed."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
import product
import torch
import workloads
from huggingface_hub import snapshot_download
from product import Row, Settings

SYSTEM_TOKENS = {"plain": 0, "system": 800}


def make_rows(data: Path, model: Path, count: int, system_tokens: int) -> list[Row]:
    problems = product.read_rows(data / "data" / "gsm8k.jsonl.gz")
    tokenizer = peers.load_tokenizer(model)
    examples = "\n\n".join(f"{row['question']}\n{row['answer']}" for row in problems[-20:])
    text = tokenizer.decode(tokenizer.encode(examples)[:system_tokens])
    system = [{"role": "system", "content": text}] if system_tokens else []
    return [{"prompt": [*system, {"role": "user", "content": row["question"]}]} for row in problems[:count]]


def run_prefopt(settings: Settings, folder: Path) -> Row:
    lines = product.train(settings | {"online.judge": workloads.ARBITRARY_JUDGE}, folder)
    return {
        "step_seconds": [line["perf/seconds_per_step"] for line in lines],
        "lengths": [line["length"] for line in lines],
        "peak_bytes": product.summary_of(folder)["peak_memory_bytes"],
    }


def run_trl(settings: Settings, micro_batch: int) -> Row:
    job = json.dumps({"settings": settings, "options": {"micro_batch": micro_batch}}, default=str)
    command = [sys.executable, str(Path(__file__).with_name("trl_job.py"))]
    done = subprocess.run(command, input=job, stdout=subprocess.PIPE, text=True, check=True)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def print_line(job: str, name: str, run: Row, our_seconds: float) -> None:
    seconds = statistics.mean(run["step_seconds"])
    figures = f"{statistics.mean(run['lengths']):.0f} | {seconds:.1f} | {seconds / our_seconds:.1f}"
    print(f"| {job} | {name} | {figures} | {run['peak_bytes'] / 1e9:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark grpo", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--jobs", nargs="+", choices=list(SYSTEM_TOKENS), default=list(SYSTEM_TOKENS))
    parser.add_argument("--prompts", type=int, default=8, help="the prompts of a step, each with 8 samples")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--micro-batches", type=int, nargs="*", default=[2, 8], help="TRL's sizes to try")
    arguments = workloads.parse_with_data(parser)
    model = Path(arguments.model)
    if not model.is_dir():
        model = Path(snapshot_download(arguments.model, allow_patterns=["*.json", "model*.safetensors"]))

    print(f"{workloads.describe_processor()}, {torch.get_num_threads()} threads\n")
    print("| job | trainer | tokens in an answer | a step, s | times prefopt's | peak, GB |")
    print("|---|---|---|---|---|---|")
    for job in arguments.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            rows = make_rows(arguments.data, model, arguments.prompts * arguments.steps, SYSTEM_TOKENS[job])
            settings: Settings = {
                "model.path": model,
                "data.train": product.write_rows(Path(scratch) / "prompts.jsonl", rows),
                "data.max_length": 2048,
                "objective.algo": "grpo",
                "online.samples": 8,
                "online.max_tokens": arguments.tokens,
                "training.effective_batch_size": arguments.prompts,
                "training.max_steps": arguments.steps,
                "training.learning_rate": 1e-6,
                "training.threads": torch.get_num_threads(),
            }
            ours = run_prefopt(settings | {"online.patience": None}, Path(scratch) / "run")
            seconds = statistics.mean(ours["step_seconds"])
            print_line(job, "prefopt", ours, seconds)
            for size in arguments.micro_batches:
                print_line(job, f"TRL, micro-batches of {size}", run_trl(settings, size), seconds)


if __name__ == "__main__":
    main()
