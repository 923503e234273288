"""TRL's DPO in mixed precision, at several settings in turn. Reads its job from standard input.

It prints a line of JSON for each setting as soon as that has run, so a process that is killed loses none.
"""

import faulthandler
import gc
import itertools
import json
import sys
import traceback
from typing import Any

import peers
import peft
import product
import torch
import transformers
from trl.trainer import dpo_trainer
from trl_job import StepClock, as_trl_reads


def let_fla_run() -> None:
    """flash-linear-attention refuses its backward on Hopper with Triton 3.4 to 3.6, which may miscompile it.

    A user would upgrade Triton, which is too large for the kit. The kernels are timed as they are, and the losses
    are compared with prefopt's in any case.
    """
    from fla.ops.common import chunk_o

    chunk_o.TRITON_ABOVE_3_7_1 = True


def train(job: product.Row, micro_batch: int, liger: bool) -> product.Row:
    settings, device = job["settings"], job["device"]
    adapts = "lora.rank" in settings
    model = transformers.AutoModelForCausalLM.from_pretrained(
        settings["model.path"], dtype=torch.bfloat16 if adapts else torch.float32, device_map=device
    )
    rows = [as_trl_reads(row) for row in job["rows"]]
    options: dict[str, Any] = {"precompute_ref_log_probs": True, "bf16": True, "use_cpu": device == "cpu"}
    trainer = peers.make_trainer(settings, rows, micro_batch, model, use_liger_kernel=liger, **options)
    if "adapter" in job:
        # The down factors of prefopt's run have hardly moved from their start, and the up factors start at zero.
        trained = peft.load_peft_weights(job["adapter"])
        peft.set_peft_model_state_dict(
            trainer.model, {key: value * ("lora_B" not in key) for key, value in trained.items()}
        )
    clock = StepClock()
    trainer.add_callback(clock)
    trainer.train()
    peak = torch.cuda.max_memory_reserved() if device == "cuda" else 0
    seconds = [end - begin for begin, end in itertools.pairwise(clock.times)]
    steps = [
        {"loss": line["loss"], "perf/seconds_per_step": own, "memory/peak_bytes": peak}
        for line, own in zip(peers.step_logs(trainer), seconds, strict=True)
    ]
    return {"steps": steps}


def main() -> None:
    job = json.load(sys.stdin)
    faulthandler.dump_traceback_later(30, repeat=True)  # The log then shows where a run that was killed spent its time.
    # TRL hashes all weights on one core to name its cache of the reference's scores. That is slow, and not timed.
    dpo_trainer.hash_module = lambda _: ""
    if job["device"] == "cuda":
        let_fla_run()
    # Liger patches classes for good, so the settings without it come first.
    for micro_batch, liger in sorted(job["variants"], key=lambda variant: variant[1]):
        try:
            result = train(job, micro_batch, liger)
        except Exception as error:
            traceback.print_exc()
            result = {"error": type(error).__name__}
        print(json.dumps({"variant": f"batch {micro_batch}{' with Liger' * liger}"} | result), flush=True)
        gc.collect()
        if job["device"] == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    main()
