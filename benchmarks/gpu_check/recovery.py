"""The stages that disturb a run, and compare it with one that was left alone."""

import json
import re
import resource
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

import product
from product import Settings

from gpu_check.bench import LOSS_TOLERANCE, Bench, largest_gap

STOPPED_STATUS = 75
Process = subprocess.Popen[str]


def train_disturbed(bench: Bench, settings: Settings, cue: str, disturb: Callable[[Process], None]) -> int:
    """Calls `disturb` when a line of the log starts with `cue`. Returns the run's status."""
    process = bench.start(bench.prepare_run(settings), stderr=subprocess.PIPE)
    for line in process.stderr or ():
        if line.startswith(cue):
            disturb(process)
        print(line, end="")
    return process.wait()


def resume(bench: Bench) -> None:
    """a run that SIGTERM stops, and the same command resumes"""
    steps = 40 if bench.on_gpu else 8
    path, _ = bench.rows(8 * steps)
    settings = bench.settings(bench.sizes.small, path, 8, steps) | {"training.learning_rate": 1e-4}
    unbroken = bench.train(settings)
    # A GPU's atomics add in any order, so two unbroken runs differ there too. On a CPU no bit may differ.
    limit = max(4 * largest_gap(bench.train(settings), unbroken), 5e-3) if bench.on_gpu else 0

    status = train_disturbed(bench, settings, "step 2/", lambda process: process.send_signal(signal.SIGTERM))
    bench.findings.expect(status == STOPPED_STATUS, f"the stopped run exited with {status}")
    gap = largest_gap(bench.train(settings, resumes=True), unbroken)
    step = bench.summary()["resumed_from_step"]
    bench.findings.expect(
        step is not None and gap <= limit,
        f"resumed from step {step}, its losses are off by {gap:.0e} (limit {limit:.0e})",
    )


def gpu_memory_taker() -> Callable[[Process, int], None]:
    """Returns what takes all of the card's free memory but so many bytes, and holds it until the stage ends."""
    import torch  # Only this stage pays for it.

    held = [torch.empty(1, device="cuda")]

    def take(_: Process, left: int) -> None:
        held.append(torch.empty(torch.cuda.mem_get_info()[0] - left, dtype=torch.uint8, device="cuda"))

    return take


def limit_address_space(process: Process, left: int) -> None:
    mapped = 1024 * int(re.findall(r"VmSize:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0])
    resource.prlimit(process.pid, resource.RLIMIT_AS, (mapped + left, mapped + left))


def memory(bench: Bench) -> None:
    """a run whose memory is taken away after it has made its plan"""
    pairs = bench.sizes.step_pairs if bench.on_gpu else 24
    path, _ = bench.rows(2 * pairs)
    settings = bench.settings(bench.sizes.pressed, path, pairs, 2)
    if not bench.on_gpu:
        settings |= {"training.micro_batch_tokens": 4096, "training.precision": "fp32"}
    planned = json.loads(bench.call([product.BINARY, *product.arguments_for("plan", settings), "--json"]))["bytes"]
    left = (planned["activations"] + planned["head"]) // 2
    sound = bench.train(settings)
    take = gpu_memory_taker() if bench.on_gpu else limit_address_space

    def squeeze(process: Process) -> None:
        process.send_signal(signal.SIGSTOP)
        try:
            take(process, left)
        finally:
            process.send_signal(signal.SIGCONT)

    # That line comes when the weights and the optimizer are in place, and the reference is still to be scored.
    status = train_disturbed(bench, settings, "dpo: ", squeeze)
    if status != 0:
        raise RuntimeError(f"with {left / 1e9:.1f} GB left, prefopt train exited with {status}")
    retries, gap = bench.summary()["memory_retries"], largest_gap(bench.steps(), sound)
    bench.findings.expect(
        retries > 0 and gap <= LOSS_TOLERANCE[settings["training.precision"]],
        f"retries with {left / 1e9:.1f} GB left: {retries}, and losses within {gap:.0e}",
    )
