"""The stages that time prefopt beside its peers on real shapes, each with a table of its time by kernel."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

import product
import workloads
from product import Row, Settings

from gpu_check.bench import LOSS_TOLERANCE, SECONDS, Bench, describe_run, largest_gap, timed_median

# A kernel that runs once at the end of each step, and one that does so in each decoding pass.
STEP_MARKER = "add_squares"
PASS_MARKER = "4pick"


@dataclass(frozen=True)
class Race:
    size: str  # the field of Sizes that names its shape
    adapts: bool
    variants: tuple[tuple[int, bool], ...]  # TRL's pairs in a micro-batch, and whether it uses Liger
    length: int = 1  # multiplies the steps, where they are so short that the allocator takes several to settle


FULL = Race("llama", False, ((8, True), (16, True)), 2)
LORA = Race("large", True, ((2, True), (4, True)))
HYBRID = Race("hybrid", True, ((4, True), (8, True)))
MIXTURE = Race("mixture", True, ((16, False), (16, True)), 2)
GEMMA = Race("gemma", True, ((16, False), (16, True)))
FIRST_RACES = (FULL, HYBRID, MIXTURE, LORA)


def settings_of(bench: Bench, race: Race) -> tuple[Settings, list[Row]]:
    """The race's settings, and its rows as TRL takes them."""
    pairs = bench.sizes.step_pairs // (2 if race is LORA else 1)
    steps = race.length * bench.sizes.steps
    path, _ = bench.rows(pairs * steps)
    settings = bench.settings(getattr(bench.sizes, race.size), path, pairs, steps)
    return settings | (workloads.LORA | {"training.learning_rate": 1e-5} if race.adapts else {}), product.read_rows(
        path
    )


def start_trl(bench: Bench, job: Row, variables: dict[str, str] | None = None) -> subprocess.Popen[str]:
    variants = job["variants"] if bench.on_gpu else [(2, False)]
    return bench.start_peer("trl_race.py", job | {"device": bench.device, "variants": variants}, variables)


def warm_up_trl(bench: Bench, race: Race, settings: Settings, rows: list[Row]) -> None:
    """Compiles TRL's Triton kernels into their cache. The card is busy meanwhile, so it keeps no tuning."""
    one_step = {"training.effective_batch_size": 2, "training.max_steps": 1}
    job = {"settings": settings | one_step, "rows": rows[:2], "variants": [(2, race.variants[-1][1])]}
    start_trl(bench, job, {"FLA_CACHE_RESULTS": "0"}).communicate()


def trl_runs(bench: Bench, job: Row) -> Iterator[Row]:
    with start_trl(bench, job) as process:
        for line in process.stdout or ():
            if line.startswith('{"variant"'):
                yield json.loads(line)


def time_prefopt(bench: Bench, name: str, settings: Settings, saves: bool = False) -> list[Row]:
    steps = bench.train(settings, variables=bench.tracing()) if saves else bench.time_steps(settings, bench.tracing())
    bench.findings.expect(not any("skipped" in step for step in steps), f"{name}: {describe_run(steps)}")
    bench.report_kernels(name, STEP_MARKER, 2)
    return steps


def run_race(bench: Bench, race: Race) -> None:
    settings, rows = settings_of(bench, race)
    # Only an adapter is saved, so that TRL can start from the same one.
    ours = time_prefopt(bench, getattr(bench.sizes, race.size), settings, saves=race.adapts and bench.has_peers)
    if not bench.has_peers:
        return
    job = {"settings": settings, "rows": rows, "variants": race.variants}
    runs = []
    for run in trl_runs(bench, job | ({"adapter": bench.run_folder / "adapter"} if race.adapts else {})):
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
    ratio, gap = timed_median(theirs, SECONDS) / timed_median(ours, SECONDS), largest_gap(ours, theirs)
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
    if bench.has_peers:
        job = {
            "model": model,
            "device": bench.device,
            "prompts": [answer["prompt_ids"] for answer in long],
            "tokens": sizes.new_tokens,
        }
        theirs = bench.call_peer("transformers_decoding.py", job)
        bench.findings.report(f"transformers: {1e3 * theirs:.2f} ms a pass, {theirs / ours:.1f} times as long")


def grpo(bench: Bench) -> None:
    """GRPO on the 1B shape with 8 samples a prompt, beside TRL"""
    sizes, prompts, steps = bench.sizes, max(bench.sizes.texts // 8, 2), 3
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
    if bench.has_peers:
        options = {"micro_batch": 16, "use_cpu": not bench.on_gpu, "bf16": bench.on_gpu}
        job = {"settings": settings | {"training.max_steps": 2}, "options": options}
        theirs = bench.call_peer("trl_job.py", job)["step_seconds"][-1]
        bench.findings.report(f"TRL without vLLM: {theirs:.2f} s, {theirs / seconds:.1f} times as long")
