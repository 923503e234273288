"""DPO on random weights and tokens, in prefopt and in a padded transformers loop, with bf16 over float32 weights.

Both are timed on their steps alone, after the first two, with the reference scored ahead.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import product
import torch
import transformers
import workloads

WARM_UP = 2


def padded_loop(shape: str, rows: list[product.Row], step_size: int, micro_batch: int, device: str) -> float:
    """Returns the median seconds of a step."""
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**workloads.SHAPES[shape])
        )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, weight_decay=0, fused=True)

    def margins(batch: list[product.Row]) -> torch.Tensor:
        texts = [(row["prompt_ids"], row[side]) for side in ("chosen_ids", "rejected_ids") for row in batch]
        labels = [torch.tensor([-100] * len(prompt) + answer) for prompt, answer in texts]
        ids = [torch.tensor(prompt + answer) for prompt, answer in texts]
        pad = torch.nn.utils.rnn.pad_sequence  # On the right, where a causal model needs no mask.
        with torch.autocast(device, torch.bfloat16):
            logits = model(pad(ids, batch_first=True).to(device), use_cache=False).logits
        targets = pad(labels, batch_first=True, padding_value=-100).roll(-1, 1).to(device)
        losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none")
        chosen, rejected = losses.view_as(targets).sum(1).chunk(2)
        return rejected - chosen

    seconds = []
    for first in range(0, len(rows), step_size):
        start = time.perf_counter()
        for at in range(first, first + step_size, micro_batch):
            margin = margins(rows[at : at + micro_batch])
            # A constant stands in for the reference's scores, whose values do not change the work.
            (-torch.nn.functional.logsigmoid(0.1 * (margin - margin.detach())).sum() / step_size).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=workloads.SHAPES, default="1B")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--step-size", type=int, default=128, help="pairs; a multiple of 8")
    parser.add_argument("--steps", type=int, default=6)
    arguments = parser.parse_args()
    rows = workloads.random_rows(arguments.step_size * arguments.steps)
    print("| trainer | pairs a second | MFU |\n|---|---|---|")
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        settings = workloads.random_model(arguments.shape, scratch) | {
            "data.train": product.write_rows(scratch / "rows.jsonl", rows),
            "training.device": arguments.device,
            "training.precision": "bf16",
            "training.effective_batch_size": arguments.step_size,
            "output.dtype": "bf16",
        }
        for compiled in (False, True):
            steps = product.train(settings | {"training.compile_model": compiled}, scratch / "run")[WARM_UP:]
            ours.append(statistics.median(step["perf/pairs_per_second"] for step in steps))
            mfu = statistics.median(step["perf/mfu"] for step in steps)
            print(f"| prefopt{', compiled' if compiled else ''} | {ours[-1]:.1f} | {mfu:.1%} |", flush=True)
    for micro_batch in (4, 8):
        theirs.append(
            arguments.step_size / padded_loop(arguments.shape, rows, arguments.step_size, micro_batch, arguments.device)
        )
        print(f"| transformers, batch {micro_batch} | {theirs[-1]:.1f} | |", flush=True)
    print(f"\nprefopt's best is {max(ours) / max(theirs):.2f} times the loop's best")


if __name__ == "__main__":
    main()
