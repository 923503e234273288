"""DP-SGD on DPO's loss in transformers, PEFT and Opacus, with a pair as the unit."""

from typing import Any

import opacus
import torch
from product import Row


def summed_logps(model: Any, pairs: list[Row]) -> Any:
    """[2 * pairs]: the chosen answers and then the rejected ones, as one padded batch."""
    texts = [(pair["prompt_ids"], pair[f"{side}_ids"]) for side in ("chosen", "rejected") for pair in pairs]
    tokens = torch.zeros(len(texts), max(len(prompt) + len(answer) for prompt, answer in texts), dtype=torch.long)
    scored = torch.zeros_like(tokens, dtype=torch.bool)
    for index, (prompt, answer) in enumerate(texts):
        tokens[index, : len(prompt) + len(answer)] = torch.tensor(prompt + answer)
        scored[index, len(prompt) : len(prompt) + len(answer)] = True
    # The padding is at the end, where no real token sees it. The head skips what no answer needs.
    first = min(len(prompt) for prompt, _ in texts)
    logits = model(tokens, logits_to_keep=tokens.shape[1] - first + 1, use_cache=False).logits[:, :-1]
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, first:].flatten(), reduction="none")
    return -(losses.view(len(texts), -1) * scored[:, first:]).sum(1)


def train(
    model: Any, optimizer: Any, pairs: list[Row], steps: int, micro_batch: int, clip_norm: float, noise: float
) -> list[float]:
    """Every step takes every pair, which is Poisson sampling at q = 1. Returns each step's mean loss."""
    batches = [pairs[first : first + micro_batch] for first in range(0, len(pairs), micro_batch)]
    with torch.no_grad():
        references = [summed_logps(model, batch) for batch in batches]
    private_model = opacus.GradSampleModule(model.train(), loss_reduction="sum", strict=False)
    private_optimizer = opacus.optimizers.DPOptimizer(
        optimizer, noise_multiplier=noise, max_grad_norm=clip_norm, expected_batch_size=len(pairs)
    )
    losses = []
    for _ in range(steps):
        total = 0.0
        for batch, reference in zip(batches, references, strict=True):
            chosen, rejected = (0.1 * (summed_logps(private_model, batch) - reference)).chunk(2)
            loss = -torch.nn.functional.logsigmoid(chosen - rejected).sum()
            loss.backward()
            total += loss.item()
            # Opacus sees a pair as two samples.
            for parameter in private_optimizer.params:
                parameter.grad_sample = parameter.grad_sample.unflatten(0, (2, -1)).sum(0)
            private_optimizer.signal_skip_step(batch is not batches[-1])
            private_optimizer.step()
            private_optimizer.zero_grad()
        losses.append(total / len(pairs))
    return losses
