"""Greedy decoding in fp32 on the CPU, by prefopt and by transformers in turns. Loading is not timed."""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import peers
import product
import torch
import workloads
from huggingface_hub import snapshot_download
from product import Row

QUESTION = "Write a long story about a lighthouse keeper."
TOPICS = [row["prompt"] for row in product.read_rows(Path(__file__).with_name("unseen-questions.jsonl"))]
CASES = {
    "short": [QUESTION],
    "long": ["The sea was calm that night, and no ship had passed for days. " * 50 + QUESTION],
    "batch": [f"Write a long story that begins with this question: {topic}" for topic in (2 * TOPICS)[:64]],
}


def decode(model: str, prompts: list[str], tokens: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        rows = product.write_rows(Path(folder) / "prompts.jsonl", [{"prompt": prompt} for prompt in prompts])
        flags = ["--max-tokens", str(tokens), "--device", "cpu", "--json"]
        return [json.loads(line) for line in product.call("generate", model, "--prompts", rows, *flags).splitlines()]


def decode_in_transformers(model: Any, prompts: list[list[int]], tokens: int) -> list[list[int]]:
    """One left-padded batch. Each answer ends with its first stop token."""
    stop = model.generation_config.eos_token_id
    stops = stop if isinstance(stop, list) else [stop]
    longest = max(map(len, prompts))
    ids = torch.tensor([[stops[0]] * (longest - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    made = model.generate(ids, attention_mask=mask, max_new_tokens=tokens, do_sample=False, pad_token_id=stops[0])
    answers = made[:, longest:].tolist()
    return [each[: min((at + 1 for at, token in enumerate(each) if token in stops), default=None)] for each in answers]


def operations(model: Any, prompts: list[list[int]], answers: list[list[int]]) -> int:
    """The operations of the weights' GEMMs. The prompts' common start counts once, and attention does not count."""
    head, layers = model.lm_head.weight.numel(), sum(each.numel() for each in model.model.layers.parameters())
    common = next((at for at, column in enumerate(zip(*prompts, strict=False)) if len(set(column)) > 1), 0)
    new_tokens = sum(map(len, answers))
    read = sum(map(len, prompts)) - common * (len(prompts) - 1) + new_tokens - len(answers)
    return int(2 * (read * layers + new_tokens * head))


def measure_gemm_rate() -> float:
    """The rate of a large GEMM, which a run measures for its MFU."""
    with tempfile.TemporaryDirectory() as folder:
        workloads.untrained({"model.path": product.TINY_MODEL, "data.train": product.OWN_ROWS}, Path(folder))
        return float(product.summary_of(Path(folder))["peak_flops"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark generation", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--serial", type=Path, metavar="BINARY", help="also time a prefopt that has no batching")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    folder = Path(arguments.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(arguments.model, allow_patterns=["*.json", "model*.safetensors"]))
    model = peers.load_model(folder)
    decode_in_transformers(model, [[1]], 4)  # Its first call is slower.

    gemm_rate = max(measure_gemm_rate() for _ in range(3))
    print(f"{workloads.describe_processor()}, {torch.get_num_threads()} threads, {gemm_rate / 1e9:.0f} GFLOP/s\n")
    print("| prompts | their tokens | new tokens | transformers, s | prefopt, s | speed | GEMM rate | tokens |")
    print("|---|---|---|---|---|---|---|---|")
    for case in arguments.cases:
        ours, theirs, equal = [], [], True
        for _ in range(arguments.repeats):
            answers = decode(arguments.model, CASES[case], arguments.tokens)
            ours.append(max(answer["seconds"] for answer in answers))  # All of them start together.
            prompts = [answer["prompt_ids"] for answer in answers]
            start = time.perf_counter()
            expected = decode_in_transformers(model, prompts, arguments.tokens)
            theirs.append(time.perf_counter() - start)
            equal &= expected == [answer["token_ids"] for answer in answers]
        spans = [f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in (theirs, ours)]
        print(
            f"| {len(prompts)} | {sum(map(len, prompts))} | {sum(map(len, expected))} | {spans[0]} | {spans[1]} "
            f"| {statistics.median(theirs) / statistics.median(ours):.2f} "
            f"| {operations(model, prompts, expected) / statistics.median(ours) / gemm_rate:.0%} "
            f"| {'equal' if equal else 'DIFFERENT'} |",
            flush=True,
        )
    if arguments.serial:
        product.BINARY = arguments.serial
        seconds = sum(answer["seconds"] for answer in decode(arguments.model, CASES[case], arguments.tokens))
        print(
            f"\n{arguments.serial} took {seconds:.1f} s on that, {seconds / statistics.median(ours):.1f} times as long"
        )


if __name__ == "__main__":
    main()
