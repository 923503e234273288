"""Thirteen jobs on random models, in prefopt and in TRL, in turns. prefopt's reference cache is cold each time.

Each of TRL's settings runs once; on the short jobs the fastest is then repeated. It takes two hours on two cores. Run
nothing else meanwhile.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import peers
import product
import workloads
from product import Row, Settings

AHEAD = {"precompute_ref_log_probs": True}
TRL_SETTINGS: dict[str, dict[str, Any]] = {
    "batch 1": {"micro_batch": 1},
    "batch 2": {"micro_batch": 2},
    "batch 4": {"micro_batch": 4},
    "batch 1, reference ahead": {"micro_batch": 1} | AHEAD,
    "batch 2, reference ahead": {"micro_batch": 2} | AHEAD,
    "batch 4, reference ahead": {"micro_batch": 4} | AHEAD,
    "batch 8, reference ahead": {"micro_batch": 8} | AHEAD,
}
LOSS_TOLERANCE = {"fp32": 1e-4, "bf16": 2e-2}


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    losses: list[float]
    ops: Row = field(default_factory=dict)
    step_seconds: list[float] = field(default_factory=list)
    lengths: list[Any] = field(default_factory=list)


@dataclass
class Job:
    settings: Settings
    candidates: list[str]  # for TRL's best. Padding makes larger batches slower where lengths differ much.
    is_short: bool = True
    system_tokens: int = 0
    shape: str = "135M"
    ours: list[Run] = field(default_factory=list)
    theirs: dict[str, list[Run]] = field(default_factory=dict)

    def prepare(self, data: Path, scratch: Path) -> None:
        """Writes the files that the job needs, and names them in its settings. Jobs of one shape share a model."""
        model = scratch / self.shape / "start" / "model"
        if not model.exists():
            workloads.saved_random_model(workloads.harmless(data), scratch / self.shape, self.shape)
        self.settings = workloads.prepared(self.settings | {"model.path": model}, scratch)
        if self.system_tokens:
            self.settings = behind_system_prompt(self.settings, scratch, self.system_tokens)

    def best(self) -> str:
        return min(self.theirs, key=lambda name: median_seconds(self.theirs[name]))

    def only_alike(self) -> str | None:
        """TRL's ORPO and KTO depend on the micro-batch, and are our losses only at one pair and at a whole step."""
        return {"orpo": "batch 1", "kto": "batch 8, reference ahead"}.get(self.settings.get("objective.algo", ""))

    def loss_gap(self) -> float:
        alike = [run for name, runs in self.theirs.items() for run in runs if self.only_alike() in (name, None)]
        return max(abs(a - b) for run in alike for a, b in zip(run.losses, self.ours[0].losses, strict=True))


def make_jobs(data: Path) -> dict[str, Job]:
    harmless = workloads.harmless(data)
    usual = ["batch 1", "batch 1, reference ahead", "batch 2, reference ahead"]
    return {
        "full": Job(harmless, usual),
        "lora": Job(harmless | workloads.LORA | {"training.learning_rate": 1e-4}, usual),
        "orpo": Job(harmless | {"objective.algo": "orpo"}, ["batch 1", "batch 2"]),
        "long": Job(workloads.long_answers(data), usual[:2], is_short=False),
        "ranked": Job(workloads.ranked_answers(data), [*usual[1:], "batch 4, reference ahead"], is_short=False),
        "system": Job(
            workloads.harmless(data, batch=16) | {"data.max_length": 2048}, usual[:2], is_short=False, system_tokens=800
        ),
        "reward": Job(harmless | {"objective.algo": "reward"}, ["batch 1", "batch 2", "batch 4"]),
        "hybrid": Job(harmless, usual, shape="hybrid-150M"),
        "mixture": Job(harmless, [*usual, "batch 4, reference ahead"], shape="mixture-400M"),
        "gpt-oss": Job(harmless, usual, shape="gpt-oss-300M"),
        "mixtral": Job(harmless, usual, shape="mixtral-350M"),
        "lfm2": Job(harmless, usual, shape="lfm2-350M"),
        "kto": Job(
            harmless | {"objective.algo": "kto"},
            ["batch 2", "batch 2, reference ahead", "batch 4, reference ahead", "batch 8, reference ahead"],
        ),
    }


def behind_system_prompt(settings: Settings, folder: Path, tokens: int) -> Settings:
    """The same rows, each after the same made-up rules."""
    rules = " ".join(f"Rule {number}: answer with care, and say what you do not know." for number in range(tokens))
    tokenizer = peers.load_tokenizer(settings["model.tokenizer"])
    system = tokenizer.decode(tokenizer.encode(rules, add_special_tokens=False)[:tokens])
    pairs = map(peers.split_transcript, product.read_rows(settings["data.train"])[: settings["data.max_rows"]])
    rows = [pair | {"prompt": system + pair["prompt"]} for pair in pairs]
    return settings | {"data.train": product.write_rows(folder / "system.jsonl", rows)}


def run_trl(settings: Settings, name: str, first_adapter: Path) -> Run:
    options = TRL_SETTINGS[name] | {"bf16": settings["training.precision"] == "bf16"}
    job = json.dumps({"settings": settings, "options": options, "first_adapter": first_adapter}, default=str)
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("trl_job.py")], input=job, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"TRL failed:\n{done.stderr}")
    return Run(**json.loads(done.stdout.splitlines()[-1]))


def run_prefopt(settings: Settings, folder: Path) -> Run:
    losses = [step["loss"] for step in product.train(settings, folder, "--profile")]
    summary = product.summary_of(folder)
    return Run(summary["train_seconds"], summary["peak_memory_bytes"], losses, summary["profile"]["ops"])


def measure(job: Job, repeats: int, scratch: Path) -> None:
    def take_turns(name: str) -> None:
        job.theirs.setdefault(name, []).append(run_trl(job.settings, name, scratch / "first" / "adapter"))
        print(f"  TRL, {name}: {job.theirs[name][-1]}", file=sys.stderr)
        if len(job.ours) < repeats:
            job.ours.append(run_prefopt(job.settings, scratch / "run"))
            print(f"  prefopt: {job.ours[-1].seconds:.1f} s, losses {job.ours[-1].losses}", file=sys.stderr)

    if "lora.rank" in job.settings:
        workloads.untrained(job.settings, scratch / "first")
    for name in job.candidates:
        take_turns(name)
    best = job.best()
    for _ in range(repeats - 1 if job.is_short else 0):
        take_turns(best)


def median_seconds(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def describe_times(runs: list[Run]) -> str:
    times = [run.seconds for run in runs]
    spread = f"{len(runs)} runs, {min(times):.1f} to {max(times):.1f}" if len(runs) > 1 else "1 run"
    return f"{median_seconds(runs):.1f} ({spread})"


def report(jobs: dict[str, Job]) -> None:
    print(
        "| job | TRL's best | its seconds | prefopt's seconds | speed | TRL's lowest peak | prefopt's | losses within |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name, job in jobs.items():
        best = job.theirs[job.best()]
        lowest = min(run.peak_bytes for runs in job.theirs.values() for run in runs)
        print(
            f"| {name} | {job.best()} | {describe_times(best)} | {describe_times(job.ours)} "
            f"| {median_seconds(best) / median_seconds(job.ours):.2f} | {lowest / 1e9:.1f} GB "
            f"| {max(run.peak_bytes for run in job.ours) / 1e9:.1f} GB | {job.loss_gap():.0e} |"
        )
    print("\n| job | GEMM | at GFLOP/s | attention and delta rule | AdamW | all else |\n|---|---|---|---|---|---|")
    for name, job in jobs.items():
        ops = sorted(job.ours, key=lambda run: run.seconds)[len(job.ours) // 2].ops
        gemm, attention, adamw = (ops[op]["share"] for op in ("GEMM", "attention", "AdamW"))
        attention += ops.get("delta rule", {"share": 0})["share"]
        print(
            f"| {name} | {gemm:.1%} | {ops['GEMM']['flops'] / 1e9:.0f} | {attention:.1%} | {adamw:.1%} "
            f"| {1 - gemm - attention - adamw:.1%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark speed", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=make_jobs(Path()), help="default: all")
    parser.add_argument(
        "--trl",
        nargs="+",
        choices=TRL_SETTINGS,
        help="try only these of a job's settings of TRL, and any that its losses must be compared at",
    )
    parser.add_argument("--precision", choices=LOSS_TOLERANCE, default="fp32", help="of both trainers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = workloads.parse_with_data(parser)
    jobs = {name: job for name, job in make_jobs(arguments.data).items() if name in (arguments.jobs or [name])}
    for name, job in jobs.items():
        wanted = arguments.trl or job.candidates
        if not set(wanted) & set(job.candidates):
            parser.error(f"--trl names no setting of the job {name}; add one of {job.candidates}")
        job.candidates = [each for each in job.candidates if each in wanted or each == job.only_alike()]
    with tempfile.TemporaryDirectory() as scratch:
        for name, job in jobs.items():
            print(name, file=sys.stderr)
            job.prepare(arguments.data, Path(scratch))
            job.settings |= {"training.threads": arguments.threads, "training.precision": arguments.precision}
            measure(job, arguments.repeats, Path(scratch))
    report(jobs)
    versions = ", ".join(f"{name} {version(name)}" for name in ("trl", "transformers", "peft", "torch"))
    print(f"\n{arguments.threads} threads on {workloads.describe_processor()}; {versions}")
    if any(not job.loss_gap() <= LOSS_TOLERANCE[arguments.precision] for job in jobs.values()):
        sys.exit("the losses differ, so these times are not of the same work")


if __name__ == "__main__":
    main()
