"""The stages that time prefopt's own options. A rate is the median of the steps after the first two."""

import json
import sys
from pathlib import Path

import product
import workloads

from gpu_check.bench import KIT, LOSS_TOLERANCE, SECONDS, WARM_UP_STEPS, Bench, describe_run, largest_gap, timed_median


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
        apart = bench.time_steps(settings | {"objective.algo": algo, "training.share_prefix": False})
        for is_compiled in compiles:
            name = f"{algo}, compiled" if is_compiled else algo
            with bench.findings.part(name):
                shared = bench.time_steps(settings | {"objective.algo": algo, "training.compile_model": is_compiled})
                gap = max(largest_gap(shared, apart), largest_gap(shared[:1], apart[:1], "grad_norm"))
                gain = timed_median(apart, SECONDS) / timed_median(shared, SECONDS)
                bench.findings.expect(
                    gap <= LOSS_TOLERANCE["bf16"],
                    f"{name}: {describe_run(shared)}, {gain:.1f} times unshared, within {gap:.0e} of it",
                )


def graphs(bench: Bench) -> None:
    """LoRA on the Qwen3.5 and the mixture's shapes, with `compile_model` and without"""
    pairs = bench.sizes.step_pairs // 2
    path, _ = bench.rows(pairs * bench.sizes.steps)
    for shape in (bench.sizes.hybrid, bench.sizes.mixture):
        with bench.findings.part(shape):
            settings = bench.settings(shape, path, pairs, bench.sizes.steps) | workloads.LORA
            eager, compiled = (
                bench.time_steps(settings | {"training.compile_model": choice}) for choice in (False, True)
            )
            gap, gain = largest_gap(compiled, eager), timed_median(eager, SECONDS) / timed_median(compiled, SECONDS)
            bench.findings.expect(
                gap <= LOSS_TOLERANCE["bf16"],
                f"{shape}: {describe_run(compiled)}, {gain:.2f} times uncompiled, within {gap:.0e} of it",
            )


def offload(bench: Bench) -> None:
    """all weights of the 8B shape with the optimizer offloaded, in steps of 128 pairs"""
    pairs, steps = bench.sizes.step_pairs, 4
    path, _ = bench.rows(pairs * steps)
    settings = bench.settings(bench.sizes.large, path, pairs, steps) | {"training.offload": "optimizer"}
    # A step of one pair is nearly all update, so the rest of a full step is its forward and backward passes.
    for name in ("adamw_8bit", "adamw"):
        with bench.findings.part(name):
            own = settings | {"training.optimizer": name}
            whole = bench.time_steps(own)
            update = timed_median(bench.time_steps(own | {"training.effective_batch_size": 1}), SECONDS)
            step = timed_median(whole, SECONDS)
            text = f"{name}: {describe_run(whole)}; a step takes {step:.2f} s, and one of a single pair {update:.2f} s"
            if not bench.on_gpu:
                bench.findings.report(text)
                continue
            share = step / max(step - update, 1e-9)
            bench.findings.expect(share <= 1.5, f"{text}, so at most {share:.2f} times its passes")


def distill(bench: Bench) -> None:
    """the 1B shape learning from the 8B on answers and on its own samples, and from a system prompt under LoRA"""
    rows, steps = bench.sizes.step_pairs // 2, 4
    path, _ = bench.rows(rows * steps)
    settings = bench.settings(bench.sizes.llama, path, rows, steps) | {"objective.algo": "distill"}
    taught = {"model.teacher": bench.model(bench.sizes.large)}
    (bench.scratch / "system.txt").write_text("Answer briefly, and decline whatever could do harm. " * 60)
    cases: dict[str, product.Settings] = {
        "answers": taught,
        "samples": taught | {"objective.on_policy": True, "online.max_tokens": bench.sizes.new_tokens // 2},
        "system prompt": workloads.LORA
        | {"data.as_chat": True, "model.teacher": "self", "model.teacher_system": bench.scratch / "system.txt"},
    }
    for name, case in cases.items():
        with bench.findings.part(name):
            fused = bench.time_steps(settings | case)
            text = f"{name}: {describe_run(fused)}"
            if name == "samples":  # Other kernels would round the logits otherwise, and so sample other answers.
                bench.findings.expect(all(step["grad_norm"] and "skipped" not in step for step in fused), text)
                continue
            plain = bench.time_steps(settings | case | {"training.fused_kernels": False})
            gap = largest_gap(fused, plain)
            bench.findings.expect(gap <= LOSS_TOLERANCE["bf16"], f"{text}, within {gap:.0e} of the plain ops")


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


def commands(bench: Bench) -> None:
    """plan's time, a sweep and an audit, with LoRA on the 1B shape"""
    pairs, steps = bench.sizes.step_pairs, 8
    path, _ = bench.rows(pairs * steps)
    settings = bench.settings(bench.sizes.llama, path, pairs, steps) | workloads.LORA
    settings |= {"data.eval_fraction": 0.1, "training.learning_rate": 1e-4, "output.check_prompts": 0}

    def lines_of(command: str, changes: product.Settings) -> list[product.Row]:
        output = bench.call([product.BINARY, *product.arguments_for(command, settings | changes), "--json"])
        return [json.loads(line) for line in output.splitlines()]

    alone = [line for line in bench.train(settings) if "loss" in line]
    with bench.findings.part("plan"):
        planned, taken = lines_of("plan", {})[0]["time"], bench.summary()["train_seconds"]
        share = (planned["reference"] + planned["steps"]) / taken
        bench.findings.expect(abs(share - 1) <= 0.25, f"the plan's time is {share:.2f} of the {taken:.1f} s taken")
    with bench.findings.part("sweep"):
        runs = lines_of("sweep", {"training.learning_rate": [1e-5, 1e-4], "output.dir": bench.scratch / "sweep"})
        (same,) = (run for run in runs if run["settings"]["training.learning_rate"] == 1e-4)
        swept = [line for line in product.read_rows(Path(same["dir"], "metrics.jsonl")) if "loss" in line]
        gap = largest_gap(swept, alone[: len(swept)])
        bench.findings.expect(gap <= LOSS_TOLERANCE["bf16"], f"a swept run's {len(swept)} losses are within {gap:.0e}")
    with bench.findings.part("audit"):
        scores = [row["score"] for row in lines_of("audit", {})]
        bench.findings.expect(None not in scores and len(set(scores)) > 1, f"the audit scored {len(scores)} rows")


def padding(bench: Bench) -> None:
    """each padding mode, with and without CUDA graphs"""
    command = [sys.executable, KIT / "benchmarks" / "padding_ablation.py", "--device", bench.device, "--data", KIT]
    command += ["--model", bench.model(bench.sizes.llama), "--steps", 3 * bench.sizes.steps]
    command += ["--warm-up", WARM_UP_STEPS]
    status, lines = bench.stream([*command, "--max-length", bench.sizes.max_length // 2])
    rows = [line.strip("| ").split(" | ") for line in lines[2:] if line.startswith("|")]
    times = ", ".join(f"{row[0].replace(',', '')} {row[1]}" for row in rows)
    bench.findings.expect(status == 0, f"seconds a step: {times}")
