"""The stages that measure speed. A rate is the median of the steps after the first two, without the reference."""

import functools
import shutil
import sys
import traceback
from collections.abc import Callable

import product
import workloads
from product import Row, Settings

from gpu_check.bench import KIT, LOSS_TOLERANCE, WARM_UP_STEPS, Bench, largest_gap, timed_median

SECONDS = "perf/seconds_per_step"


def describe_run(bench: Bench, steps: list[Row]) -> str:
    return (
        f"{timed_median(steps, 'perf/pairs_per_second'):.1f} pairs/s at {timed_median(steps, 'perf/mfu'):.1%} MFU "
        f"in {bench.summary()['peak_memory_bytes'] / 1e9:.1f} GB"
    )


def run_trl(bench: Bench, settings: Settings, micro_batch: int) -> list[Row]:
    options = {"micro_batch": micro_batch, "precompute_ref_log_probs": True, "bf16": True, "use_cpu": not bench.on_gpu}
    run = bench.call_peer("trl_job.py", {"settings": settings, "options": options})
    return [{"loss": loss, SECONDS: seconds} for loss, seconds in zip(run["losses"], run["step_seconds"], strict=True)]


def run_peer(bench: Bench, peers: dict[str, Callable[[int], list[Row]]]) -> tuple[str, list[Row]]:
    """The fastest run of the first peer that runs at all. A batch may be too large for the memory."""
    for peer, train in peers.items():
        runs = {}
        for micro_batch in bench.sizes.peer_batches:
            name = f"{peer} at batch {micro_batch}"
            try:
                runs[name] = train(micro_batch)
            except RuntimeError:
                traceback.print_exc()
                bench.findings.report(f"{name} did not run")
                continue
            bench.findings.report(f"{name}: {bench.sizes.step_pairs / timed_median(runs[name], SECONDS):.1f} pairs/s")
        if runs:
            return min(runs.items(), key=lambda run: timed_median(run[1], SECONDS))
    raise RuntimeError("no peer ran")


def dpo(bench: Bench) -> None:
    """DPO on a 1B shape beside TRL, or else a padded transformers loop, with MFU and a profile"""
    pairs = bench.sizes.step_pairs
    path, rows = bench.rows(pairs * bench.sizes.steps)
    settings = bench.settings(bench.sizes.llama, path, pairs, bench.sizes.steps)
    ours = []
    for name, compiles in (("prefopt", False), ("compiled", True)):
        with bench.findings.part(name):
            ours.append(bench.train(settings | {"training.compile_model": compiles}))
            bench.findings.report(f"{name}: {describe_run(bench, ours[-1])}")
    with bench.findings.part("the profile"):
        bench.train(settings | {"training.max_steps": 3}, "--profile")
        ops = list(bench.summary()["profile"]["ops"].items())[:3]
        bench.findings.report("profile: " + ", ".join(f"{name} {op['share']:.0%}" for name, op in ops))
    if not ours:
        return

    steps = [rows[at : at + pairs] for at in range(0, len(rows), pairs)]
    peer, theirs = run_peer(
        bench,
        {
            "TRL": functools.partial(run_trl, bench, settings),
            "the padded loop": lambda micro_batch: bench.padded_loop(settings, steps, micro_batch, ["bf16"])[0],
        },
    )
    ratio = timed_median(theirs, SECONDS) / min(timed_median(run, SECONDS) for run in ours)
    gap = max(largest_gap(run, theirs) for run in ours)
    bench.findings.expect(gap <= LOSS_TOLERANCE["bf16"], f"{ratio:.2f} times {peer}, with losses within {gap:.0e}")


def trie(bench: Bench) -> None:
    """DPO and a reward model behind one long system prompt, as a trie and with nothing shared"""
    pairs, steps = bench.sizes.step_pairs // 2, 4
    _, rows = bench.rows(pairs * steps)
    system = list(range(1000, 1800))
    for row in rows:
        row["prompt_ids"] = system + row["prompt_ids"]
    path = product.write_rows(bench.scratch / "system.jsonl", rows)
    settings = bench.settings(bench.sizes.llama, path, pairs, steps) | {"data.max_length": 2048}
    for algo, compiles in (("dpo", (False, True)), ("reward", (False,))):
        apart = bench.train(settings | {"objective.algo": algo, "training.share_prefix": False})
        for is_compiled in compiles:
            name = f"{algo}, compiled" if is_compiled else algo
            with bench.findings.part(name):
                shared = bench.train(settings | {"objective.algo": algo, "training.compile_model": is_compiled})
                gap = max(largest_gap(shared, apart), largest_gap(shared[:1], apart[:1], "grad_norm"))
                gain = timed_median(apart, SECONDS) / timed_median(shared, SECONDS)
                bench.findings.expect(
                    gap <= LOSS_TOLERANCE["bf16"],
                    f"{name}: {describe_run(bench, shared)}, {gain:.1f} times unshared, within {gap:.0e} of it",
                )


def families(bench: Bench) -> None:
    """DPO on a Qwen3.5 shape and on a mixture of experts, beside the plain ops and beside TRL"""
    pairs, steps = bench.sizes.step_pairs // 4, 4
    path, _ = bench.rows(pairs * steps)
    for shape in (bench.sizes.hybrid, bench.sizes.mixture):
        with bench.findings.part(shape):
            settings = bench.settings(shape, path, pairs, steps)
            others = [bench.train(settings | {"training.fused_kernels": False})]
            if shape == bench.sizes.hybrid:
                others.append(bench.train(settings | {"training.compile_model": True}))
            bench.train(settings | {"training.max_steps": 2}, "--profile")
            ours = bench.train(settings)
            gap = max(largest_gap(ours, other) for other in others)
            bench.findings.expect(
                gap <= LOSS_TOLERANCE["bf16"], f"{shape}: {describe_run(bench, ours)}, within {gap:.0e} of plain"
            )
            theirs = run_trl(bench, settings, min(bench.sizes.peer_batches[0], pairs))
            ratio, gap = timed_median(theirs, SECONDS) / timed_median(ours, SECONDS), largest_gap(ours, theirs)
            bench.findings.expect(gap <= LOSS_TOLERANCE["bf16"], f"{ratio:.2f} times TRL, with losses within {gap:.0e}")


def lora(bench: Bench) -> None:
    """LoRA and QLoRA on an 8B shape, with MFU and a profile"""
    pairs, steps = bench.sizes.step_pairs // 2, 5
    path, _ = bench.rows(pairs * steps)
    settings = bench.settings(bench.sizes.large, path, pairs, steps) | workloads.LORA
    run = bench.train(settings)
    bench.findings.expect(bench.summary()["skipped_steps"] == 0, f"{bench.sizes.large}: {describe_run(bench, run)}")
    bench.train(settings | {"training.max_steps": 2}, "--profile")
    with bench.findings.part("QLoRA"):
        quantized = bench.train(settings | {"model.quantization": "nf4"})
        ratio = timed_median(quantized, SECONDS) / timed_median(run, SECONDS)
        bench.findings.expect(
            bench.summary()["skipped_steps"] == 0, f"QLoRA: {describe_run(bench, quantized)}, {ratio:.2f} times as long"
        )
    shutil.rmtree(settings["model.path"])  # It takes 16 GB.


def private(bench: Bench) -> None:
    """a private LoRA run, and one without noise or clipping beside plain LoRA"""
    pairs = bench.sizes.step_pairs // 2
    path, _ = bench.rows(4 * pairs)
    settings = bench.settings(bench.sizes.llama, path, pairs, 4) | workloads.LORA | {"data.shuffle": True}
    with bench.findings.part("the private run"):
        bench.train(settings | {"privacy.dp_enabled": True, "privacy.epsilon": 8})
        spent = bench.summary()["privacy"]
        bench.findings.expect(spent["private"] and spent["epsilon"] <= 8, f"spent ε = {spent['epsilon']:.2f} of 8")

    # When a step draws every row, the sum of the units' own gradients is the plain gradient.
    settings["data.max_rows"] = pairs
    plain = bench.train(settings)
    unprotected = {"privacy.noise_multiplier": 0, "privacy.per_sample_max_grad_norm": 1e9}
    by_unit = bench.train(settings | workloads.PRIVATE | unprotected)
    gap = abs(by_unit[0]["grad_norm"] / plain[0]["grad_norm"] - 1)
    bench.findings.expect(gap <= LOSS_TOLERANCE["bf16"], f"the units' gradients sum to the plain norm within {gap:.0e}")
    bench.findings.report(
        f"a step takes {timed_median(by_unit, SECONDS) / timed_median(plain, SECONDS):.2f} times plain LoRA's"
    )


def padding(bench: Bench) -> None:
    """each padding mode, with and without CUDA graphs"""
    command = [sys.executable, KIT / "benchmarks" / "padding_ablation.py", "--device", bench.device, "--data", KIT]
    command += ["--model", bench.model(bench.sizes.llama), "--steps", 2 * bench.sizes.steps]
    command += ["--warm-up", WARM_UP_STEPS]
    status, lines = bench.stream([*command, "--max-length", bench.sizes.max_length // 2])
    rows = [line.strip("| ").split(" | ") for line in lines[2:] if line.startswith("|")]
    times = ", ".join(f"{row[0].replace(',', '')} {row[1]}" for row in rows)
    bench.findings.expect(status == 0, f"seconds a step: {times}")
