"""One timed TRL run, in a process of its own so that its peak memory is its own. Reads its job from standard input."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import peers
import product
import torch
import workloads
from trl import DPOTrainer


def main() -> None:
    job = json.load(sys.stdin)
    settings = job["settings"]
    torch.set_num_threads(settings["training.threads"])
    rows = [
        peers.split_transcript(row)
        for row in product.read_rows(Path(settings["data.train"]))[: settings["data.max_rows"]]
    ]

    # Scoring the reference ahead happens while the trainer is built, and is part of the work.
    seconds = 0.0
    precompute = DPOTrainer._precompute_ref_logps

    def timed_precompute(*arguments: Any, **keywords: Any) -> Any:
        nonlocal seconds
        start = time.perf_counter()
        result = precompute(*arguments, **keywords)
        seconds += time.perf_counter() - start
        return result

    DPOTrainer._precompute_ref_logps = timed_precompute
    trainer = peers.make_trainer(settings, rows, **job["options"])
    start = time.perf_counter()
    trainer.train()
    seconds += time.perf_counter() - start
    losses = [line["loss"] for line in peers.step_logs(trainer)]
    print(json.dumps({"seconds": seconds, "peak_bytes": workloads.own_peak_bytes(), "losses": losses}))


if __name__ == "__main__":
    main()
