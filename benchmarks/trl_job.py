"""One timed TRL run, in a process of its own so that its peak memory is its own. Reads its job from standard input."""

import itertools
import json
import sys
import time
import zlib
from pathlib import Path
from typing import Any

import peers
import peft
import product
import torch
import transformers
import workloads
from trl import DPOTrainer, KTOTrainer


def as_trl_reads(row: product.Row) -> product.Row:
    if "conversations" not in row:
        return row if "prompt" in row or "messages" in row else peers.split_transcript(row)
    roles = {"human": "user", "gpt": "assistant", "system": "system"}
    turns = {"prompt": row["conversations"], "chosen": [row["chosen"]], "rejected": [row["rejected"]]}
    return {key: [{"role": roles[turn["from"]], "content": turn["value"]} for turn in turns[key]] for key in turns}


def arbitrary_rewards(completions: list[Any], **_: Any) -> list[float]:
    return [zlib.crc32(str(completion).encode()) / 2**32 for completion in completions]


class StepClock(transformers.TrainerCallback):  # type: ignore[misc]
    """Notes when training begins and when each step ends, after waiting for the device."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    on_train_begin = on_step_end


def main() -> None:
    job = json.load(sys.stdin)
    settings = job["settings"]
    torch.set_num_threads(settings.get("training.threads", torch.get_num_threads()))
    path = Path(settings["data.train"])
    stored = json.loads(path.read_text()) if path.suffix == ".json" else product.read_rows(path)
    rows = [as_trl_reads(row) for row in stored[: settings.get("data.max_rows")]]

    # Scoring the reference ahead happens while the trainer is built, and is part of the work.
    seconds = 0.0
    kind = KTOTrainer if settings.get("objective.algo") == "kto" else DPOTrainer
    precompute = kind._precompute_ref_logps

    def timed_precompute(*arguments: Any, **keywords: Any) -> Any:
        nonlocal seconds
        start = time.perf_counter()
        result = precompute(*arguments, **keywords)
        seconds += time.perf_counter() - start
        return result

    kind._precompute_ref_logps = timed_precompute
    if "model.teacher" in settings:
        trainer = peers.make_distillation_trainer(settings, rows, **job["options"])
    elif "online.samples" in settings:
        trainer = peers.make_online_trainer(settings, rows, arbitrary_rewards, **job["options"])
    else:
        trainer = peers.make_trainer(settings, rows, **job["options"])
    if "lora.rank" in settings and "first_adapter" in job:
        peft.set_peft_model_state_dict(trainer.model, peft.load_peft_weights(job["first_adapter"]))
    clock = StepClock()
    trainer.add_callback(clock)
    start = time.perf_counter()
    trainer.train()
    seconds += time.perf_counter() - start
    losses = [line["loss"] for line in peers.step_logs(trainer)]
    steps = [end - begin for begin, end in itertools.pairwise(clock.times)]
    run = {"seconds": seconds, "peak_bytes": workloads.own_peak_bytes(), "losses": losses, "step_seconds": steps}
    print(json.dumps(run | {"lengths": [line.get("completions/mean_length") for line in peers.step_logs(trainer)]}))


if __name__ == "__main__":
    main()
