"""One timed run of private LoRA in Opacus, in a process of its own. Reads its job from standard input."""

import json
import sys
import time
import warnings
from pathlib import Path

import opacus_dpo
import peers
import peft
import product
import torch
import workloads


def main() -> None:
    job = json.load(sys.stdin)
    settings = job["settings"]
    torch.set_num_threads(settings["training.threads"])
    warnings.filterwarnings("ignore", "Full backward hook")
    rank = settings["lora.rank"]
    model = peft.get_peft_model(
        peers.load_model(Path(settings["model.path"])),
        peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=rank, target_modules="all-linear"),
    )
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, settings["training.learning_rate"], weight_decay=0, fused=True)
    pairs = sorted(product.token_ids(settings), key=lambda pair: len(pair["prompt_ids"]))  # for less padding
    start = time.perf_counter()
    noise = settings["privacy.noise_multiplier"]
    opacus_dpo.train(model, optimizer, pairs, settings["training.max_steps"], job["micro_batch"], 1.0, noise)
    print(json.dumps({"train_seconds": time.perf_counter() - start, "peak_memory_bytes": workloads.own_peak_bytes()}))


if __name__ == "__main__":
    main()
