"""Greedy decoding in fp32 on the CPU, by prefopt and by transformers in turns. Loading is not timed."""

import argparse
import json
import os
import statistics
import time
from pathlib import Path

import peers
import product
import torch
import workloads

QUESTION = "Write a long story about a lighthouse keeper."
PROMPTS = {"short": QUESTION, "long": "The sea was calm that night, and no ship had passed for days. " * 50 + QUESTION}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    model = peers.load_model(Path(arguments.model))
    peers.greedy_ids(model, [1], 4)  # Its first call is slower.

    print(f"{workloads.describe_processor()}, {torch.get_num_threads()} threads\n")
    print("| prompt's tokens | new tokens | transformers, s | prefopt, s | speed | tokens |\n|---|---|---|---|---|---|")
    for prompt in PROMPTS.values():
        ours, theirs, equal = [], [], True
        for _ in range(arguments.repeats):
            flags = ["--prompt", prompt, "--max-tokens", str(arguments.tokens), "--device", "cpu", "--json"]
            answer = json.loads(product.call("generate", arguments.model, *flags))
            ours.append(answer["seconds"])
            start = time.perf_counter()
            equal &= peers.greedy_ids(model, answer["prompt_ids"], arguments.tokens) == answer["token_ids"]
            theirs.append(time.perf_counter() - start)
        spans = [f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in (theirs, ours)]
        print(
            f"| {len(answer['prompt_ids'])} | {len(answer['token_ids'])} | {spans[0]} | {spans[1]} "
            f"| {statistics.median(theirs) / statistics.median(ours):.2f} | {'equal' if equal else 'DIFFERENT'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
