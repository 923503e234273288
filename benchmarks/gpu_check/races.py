"""The stages that time prefopt beside its peers on real shapes, each with a table of its time by kernel."""

import json
from dataclasses import dataclass

import product
import workloads
from product import Row, Settings

from gpu_check.bench import LOSS_TOLERANCE, SECONDS, Bench, describe_run, largest_gap, timed_median

# A kernel that runs once at the end of each step, and one that does so in each decoding pass.
STEP_MARKER = "add_squares"
PASS_MARKER = "4pick"
# TRL takes only the first steps, since it needs several seconds for each.
PEER_STEPS = 4


@dataclass(frozen=True)
class Race:
    size: str  # the field of Sizes that names its shape
    adapts: bool
    variants: tuple[tuple[int, bool], ...]  # TRL's pairs in a micro-batch, and whether it uses Liger
    length: int = 1  # multiplies the steps, where they are so short that the allocator takes several to settle


FULL = Race("llama", False, ((8, True), (16, True)), 2)
LORA = Race("large", True, ((2, True), (4, True)))
HYBRID = Race("hybrid", True, ((4, True), (8, True)))
# Liger's experts cannot run under PEFT.
MIXTURE = Race("mixture", True, ((16, False), (32, False)), 2)
GEMMA = Race("gemma", True, ((16, False), (16, True)))


def settings_of(bench: Bench, race: Race) -> tuple[Settings, list[Row]]:
    """The race's settings, and its rows as TRL takes them."""
    pairs = bench.sizes.step_pairs // (2 if race is LORA else 1)
    steps = race.length * bench.sizes.steps
    path, _ = bench.rows(pairs * steps)
    settings = bench.settings(getattr(bench.sizes, race.size), path, pairs, steps)
    return settings | (workloads.LORA | {"training.learning_rate": 1e-5} if race.adapts else {}), product.read_rows(
        path
    )


def time_prefopt(bench: Bench, name: str, settings: Settings, saves: bool = False) -> list[Row]:
    steps = bench.train(settings, variables=bench.tracing()) if saves else bench.time_steps(settings, bench.tracing())
    bench.findings.expect(not any("skipped" in step for step in steps), f"{name}: {describe_run(steps)}")
    bench.report_kernels(name, STEP_MARKER, 2)
    return steps


def run_race(bench: Bench, race: Race) -> None:
    peer = bench.start_peer("trl_race.py") if bench.has_peers else None
    settings, rows = settings_of(bench, race)
    # Only an adapter is saved, so that TRL can start from the same one.
    ours = time_prefopt(bench, getattr(bench.sizes, race.size), settings, saves=race.adapts and bench.has_peers)
    if peer is None:
        return
    job: Row = {
        "settings": settings | {"training.max_steps": PEER_STEPS},
        "rows": rows[: PEER_STEPS * settings["training.effective_batch_size"]],
        "variants": race.variants if bench.on_gpu else [(2, False)],
        "device": bench.device,
    }
    runs = []
    for run in bench.ask_peer(peer, job | ({"adapter": bench.run_folder / "adapter"} if race.adapts else {})):
        if "error" in run:
            bench.findings.report(f"TRL at {run['variant']}: {run['error']}")
            continue
        runs.append(run["steps"])
        rate = settings["training.effective_batch_size"] / timed_median(runs[-1], SECONDS)
        bench.findings.report(
            f"TRL at {run['variant']}: {rate:.1f} pairs/s in {runs[-1][-1]['memory/peak_bytes'] / 1e9:.1f} GB"
        )
    if not runs:
        raise RuntimeError("TRL did not run")
    theirs = min(runs, key=lambda steps: timed_median(steps, SECONDS))
    print(f"losses: {[step['loss'] for step in ours]}, and TRL's {[step['loss'] for step in theirs]}")
    ratio, gap = timed_median(theirs, SECONDS) / timed_median(ours, SECONDS), largest_gap(ours[:PEER_STEPS], theirs)
    bench.findings.expect(gap <= LOSS_TOLERANCE["bf16"], f"{ratio:.2f} times TRL's best, with losses within {gap:.0e}")


def full(bench: Bench) -> None:
    """DPO on all weights of Llama-3.2-1B's shape, beside TRL"""
    run_race(bench, FULL)


def lora(bench: Bench) -> None:
    """LoRA on Llama-3.1-8B's shape, beside TRL"""
    run_race(bench, LORA)


def qlora(bench: Bench) -> None:
    """the same with QLoRA"""
    settings, _ = settings_of(bench, LORA)
    time_prefopt(bench, f"{bench.sizes.large} in NF4", settings | {"model.quantization": "nf4"})


def hybrid(bench: Bench) -> None:
    """LoRA on Qwen3.5-4B's shape, beside TRL with flash-linear-attention"""
    run_race(bench, HYBRID)


def mixture(bench: Bench) -> None:
    """LoRA on eight layers of Qwen3-30B-A3B's shape, the experts included, beside TRL"""
    run_race(bench, MIXTURE)


def gemma(bench: Bench) -> None:
    """LoRA on a Gemma 4 shape with heads of 512, beside TRL"""
    run_race(bench, GEMMA)


def decoding(bench: Bench) -> None:
    """sampling for 256 prompts at once on the 1B shape, beside transformers"""
    sizes = bench.sizes
    peer = bench.start_peer("transformers_decoding.py") if bench.has_peers else None
    path, rows = bench.rows(2000)
    texts = [
        row["chosen"].rpartition("\n\nAssistant:")[0]
        for row, ids in zip(product.read_rows(path), rows, strict=True)
        if 140 <= len(ids["prompt_ids"]) <= 280
    ]
    prompts = product.write_rows(bench.scratch / "prompts.jsonl", [{"prompt": text} for text in texts[: sizes.texts]])
    model = bench.model(sizes.llama)

    def sample(tokens: int, *flags: str, variables: dict[str, str] | None = None) -> list[Row]:
        command = [product.BINARY, "generate", model, "--prompts", prompts, "--raw", "--json", "--temperature", "1"]
        output = bench.call([*command, "--device", bench.device, "--max-tokens", tokens, *flags], variables)
        return [json.loads(line) for line in output.splitlines()]

    # All answers start together. The short run has the prompts and the capture of the graph, as the long one has.
    few = 8
    short, long = sample(few), sample(sizes.new_tokens)
    ours = (max(answer["seconds"] for answer in long) - max(answer["seconds"] for answer in short)) / (
        sizes.new_tokens - few
    )
    length = sum(len(answer["prompt_ids"]) for answer in long) / len(long) + sizes.new_tokens / 2
    bench.findings.report(f"{len(long)} texts of {length:.0f} tokens on average: {1e3 * ours:.2f} ms a pass")
    sample(sizes.new_tokens // 2, variables=bench.tracing())
    bench.report_kernels("decoding", PASS_MARKER, 10)

    apart = sample(few, "--batch-size", "7")
    equal = sum(one["token_ids"] == other["token_ids"] for one, other in zip(short, apart, strict=True))
    bench.findings.expect(equal == len(short), f"{equal} samples are the same in batches of 7")
    if peer:
        job = {
            "model": model,
            "device": bench.device,
            "prompts": [answer["prompt_ids"] for answer in long],
            "tokens": sizes.new_tokens,
        }
        *_, theirs = bench.ask_peer(peer, job)
        bench.findings.report(f"transformers: {1e3 * theirs:.2f} ms a pass, {theirs / ours:.1f} times as long")


def grpo(bench: Bench) -> None:
    """GRPO on the 1B shape with 8 samples a prompt, beside TRL"""
    sizes, prompts, steps = bench.sizes, max(bench.sizes.texts // 8, 2), 3
    peer = bench.start_peer("trl_job.py") if bench.has_peers else None
    path, _ = bench.rows(prompts * steps)
    rows = [{"prompt": row["chosen"].rpartition("\n\nAssistant:")[0]} for row in product.read_rows(path)]
    settings = bench.settings(sizes.llama, product.write_rows(bench.scratch / "prompts.jsonl", rows), prompts, steps)
    settings |= {"objective.algo": "grpo", "online.samples": 8, "online.max_tokens": sizes.new_tokens // 2}
    settings |= {"online.judge": workloads.ARBITRARY_JUDGE, "online.patience": None, "data.max_length": 2048}

    ours = bench.time_steps(settings, bench.tracing())
    seconds = timed_median(ours, SECONDS)
    bench.findings.expect(
        all(step["grad_norm"] and "skipped" not in step for step in ours),
        f"{8 * prompts} episodes in {seconds:.2f} s, {timed_median(ours, 'perf/sampling_seconds') / seconds:.0%} of it "
        f"sampling, in {ours[-1]['memory/peak_bytes'] / 1e9:.1f} GB",
    )
    bench.report_kernels("grpo", STEP_MARKER, 1)

    # Before any update the policy is both its old self and its reference.
    first = bench.time_steps(settings | {"objective.beta": 0.1, "online.reuse": 2, "training.max_steps": 1})[0]
    bench.findings.expect(
        first["kl"] < 1e-3 and first["clip_ratio"] == 0, f"the first step's KL is {first['kl']:.0e}, and nothing clips"
    )
    if peer:
        options = {"micro_batch": 16, "use_cpu": not bench.on_gpu, "bf16": bench.on_gpu}
        job = {"settings": settings | {"training.max_steps": 2}, "options": options}
        *_, run = bench.ask_peer(peer, job)
        theirs = run["step_seconds"][-1]
        bench.findings.report(f"TRL without vLLM: {theirs:.2f} s, {theirs / seconds:.1f} times as long")
