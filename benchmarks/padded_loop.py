"""DPO in a plain transformers loop on padded batches, with float32 weights and the reference scored ahead.

Reads its job from standard input, and prints a line of JSON with the steps of each run.
"""

import json
import sys
import time
from typing import Any

import torch
import transformers
from product import Row

BETA = 0.1


def log_probs(model: Any, batch: list[Row], precision: str) -> Any:
    """[2, pairs]: the summed log-probs of the chosen answers, and of the rejected ones."""
    texts = [(row["prompt_ids"], row[side]) for side in ("chosen_ids", "rejected_ids") for row in batch]
    labels = [torch.tensor([-100] * len(prompt) + answer) for prompt, answer in texts]
    ids = [torch.tensor(prompt + answer) for prompt, answer in texts]
    pad = torch.nn.utils.rnn.pad_sequence  # On the right, where a causal model needs no mask.
    # The pass reads a rounded copy of every weight, as under DeepSpeed. Autocast would leave the embedding in float32.
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    weights = {name: weight.to(dtype) for name, weight in model.named_parameters()}
    inputs = pad(ids, batch_first=True).to(model.device)
    logits = torch.func.functional_call(model, weights, (inputs,), {"use_cache": False}).logits
    targets = pad(labels, batch_first=True, padding_value=-100).roll(-1, 1).to(model.device)
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none")
    return -losses.view_as(targets).sum(1).view(2, -1)


def train(job: Row, precision: str, micro_batch: int) -> list[Row]:
    """Returns each step's metrics, under prefopt's names. The rate is constant."""
    model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32).to(job["device"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=job["learning_rate"], weight_decay=0, fused=True)
    steps = [[rows[at : at + micro_batch] for at in range(0, len(rows), micro_batch)] for rows in job["steps"]]
    with torch.no_grad():
        references = [[log_probs(model, batch, precision) for batch in step] for step in steps]

    lines = []
    for step, its_references in zip(steps, references, strict=True):
        start = time.perf_counter()
        pairs = sum(map(len, step))
        means = torch.zeros(2, device=model.device)
        for batch, reference in zip(step, its_references, strict=True):
            scores = log_probs(model, batch, precision)
            chosen, rejected = scores - reference
            loss = -torch.nn.functional.logsigmoid(BETA * (chosen - rejected)).sum() / pairs
            loss.backward()
            means += torch.stack([loss, scores[0].sum() / pairs]).detach()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        line = {"loss": means[0].item(), "logps/chosen": means[1].item(), "grad_norm": norm.item()}  # These wait.
        lines.append(line | {"perf/seconds_per_step": time.perf_counter() - start})
    return lines


def main() -> None:
    job = json.load(sys.stdin)
    print(json.dumps([train(job, precision, job["micro_batch"]) for precision in job["precisions"]]))


if __name__ == "__main__":
    main()
