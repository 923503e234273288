"""What the stages share: the sizes for a device, random models, real rows, and ways to run prefopt and its peers."""

import json
import math
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import product
import workloads
from product import Row, Settings

from gpu_check.runner import Findings

KIT = product.ROOT
TOKENIZER = KIT / "tokenizers" / "tinyllama"
REAL_ROWS = KIT / "data" / "hh-harmless.train.jsonl.gz"
WARM_UP_STEPS = 2
# Of a DPO loss between two runs that do the same arithmetic in another order.
LOSS_TOLERANCE = {"bf16": 2e-2, "fp32": 1e-4}


@dataclass(frozen=True)
class Sizes:
    """Shapes are keys of workloads.SHAPES."""

    llama: str
    qwen3: str
    large: str
    small: str
    pressed: str  # for running out of memory
    step_pairs: int
    steps: int
    peer_batches: tuple[int, ...]
    max_length: int
    hybrid: str = "hybrid-150M"
    mixture: str = "mixture-400M"


SIZES = {
    "cuda": Sizes(
        "1B", "qwen3-1.7B", "8B", "18M", "1B", step_pairs=128, steps=8, peer_batches=(8, 16, 4), max_length=1024
    ),
    "cpu": Sizes(
        "2M",
        "qwen3-2M",
        "18M",
        "2M",
        "18M",
        step_pairs=8,
        steps=4,
        peer_batches=(2, 4),
        max_length=256,
        hybrid="hybrid-2M",
        mixture="mixture-2M",
    ),
}


def timed_median(steps: list[Row], key: str) -> float:
    return float(statistics.median(step[key] for step in steps[WARM_UP_STEPS:]))


def largest_gap(ours: list[Row], theirs: list[Row], key: str = "loss") -> float:
    """Over the steps, relative to the second run's value or to 1. Infinite if a value is not finite."""
    gaps = [
        math.inf if None in (a[key], b[key]) else abs(a[key] - b[key]) / max(abs(b[key]), 1)
        for a, b in zip(ours, theirs, strict=True)
    ]
    return float(max(gaps)) if all(map(math.isfinite, gaps)) else math.inf


class Bench:
    """One stage's view of the machine. Everything that it starts writes its standard error into the stage's log."""

    def __init__(self, device: str, scratch: Path, findings: Findings) -> None:
        self.device = device
        self.on_gpu = device == "cuda"
        self.sizes = SIZES[device]
        self.scratch = scratch
        self.findings = findings
        self.run_folder = scratch / "run"
        os.chdir(KIT)

    def start(
        self, command: list[Any], variables: dict[str, str] | None = None, **streams: Any
    ) -> subprocess.Popen[str]:
        """With a cache of its own, so that no run finds the reference scored."""
        words = [str(word) for word in command]
        print(f"\n$ {shlex.join(words)}", flush=True)
        own = {"PREFOPT_CACHE": tempfile.mkdtemp(dir=self.scratch), "TMPDIR": str(self.scratch)}
        return subprocess.Popen(words, env=os.environ | own | (variables or {}), text=True, **streams)

    def call(self, command: list[Any], variables: dict[str, str] | None = None, job: Row | None = None) -> str:
        """Returns its standard output, which the log does not get."""
        process = self.start(command, variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        output, _ = process.communicate(json.dumps(job, default=str) if job else "")
        if process.returncode != 0:
            print(output)
            raise RuntimeError(f"{Path(command[0]).name} {Path(command[1]).name} exited with {process.returncode}")
        return output

    def stream(self, command: list[Any], variables: dict[str, str] | None = None) -> tuple[int, list[str]]:
        """Returns its status and the lines of its standard output, which the log gets as they come."""
        process = self.start(command, variables, stdout=subprocess.PIPE)
        output = b""
        while process.stdout and (piece := os.read(process.stdout.fileno(), 1 << 16)):
            os.write(sys.stdout.fileno(), piece)
            output += piece
        return process.wait(), output.decode(errors="replace").splitlines()

    def call_peer(self, script: str, job: Row) -> Any:
        """Runs a script of benchmarks/ with the carried wheels in its path, and returns its last line of JSON."""
        site = self.scratch / "site"
        for wheel in () if site.exists() else (KIT / "wheels").glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
        variables = {"PYTHONPATH": f"{site}:{os.environ['PYTHONPATH']}", "TQDM_DISABLE": "1"}
        return json.loads(self.call([sys.executable, KIT / "benchmarks" / script], variables, job).splitlines()[-1])

    def model(self, shape: str) -> Path:
        """A folder of random weights, which later stages find again."""
        folder = self.scratch / shape
        if not folder.exists():
            partial = tempfile.mkdtemp(dir=self.scratch)
            self.call([sys.executable, KIT / "benchmarks" / "random_model.py", shape, self.device, partial])
            Path(partial).rename(folder)
        return folder

    def rows(self, count: int) -> tuple[Path, list[Row]]:
        """A file of the first real rows that need no cutting, which trainers do differently, and their tokens."""
        settings = workloads.random_model(self.sizes.small, self.scratch) | {
            "model.tokenizer": TOKENIZER,
            "data.train": REAL_ROWS,
            "data.max_length": 1 << 16,
        }
        listed = self.call([product.BINARY, *product.arguments_for("inspect", settings), "--json"])
        whole = [
            ids
            for ids in map(json.loads, listed.splitlines())
            if len(ids["prompt_ids"]) + max(len(ids["chosen_ids"]), len(ids["rejected_ids"])) < self.sizes.max_length
        ][:count]
        stored = product.read_rows(REAL_ROWS)
        return product.write_rows(self.scratch / "rows.jsonl", [stored[ids["row"] - 1] for ids in whole]), whole

    def settings(self, shape: str, rows: Path, step_pairs: int, steps: int) -> Settings:
        """DPO in bf16 at a constant rate, on the rows in their order."""
        return {
            "model.path": self.model(shape),
            "model.tokenizer": TOKENIZER,
            "data.train": rows,
            "data.shuffle": False,
            "data.max_length": self.sizes.max_length,
            "training.device": self.device,
            "training.precision": "bf16",
            "training.effective_batch_size": step_pairs,
            "training.max_steps": steps,
            "training.learning_rate": 1e-6,
            "training.lr_scheduler": "constant",
        }

    def prepare_run(self, settings: Settings, resumes: bool = False) -> list[Any]:
        """Returns the command. The folder of the run before goes first, since a private one is never overwritten."""
        if not resumes:
            shutil.rmtree(self.run_folder, ignore_errors=True)
        return [product.BINARY, *product.arguments_for("train", settings | {"output.dir": self.run_folder})]

    def train(self, settings: Settings, *flags: str, resumes: bool = False) -> list[Row]:
        """Returns the run's steps."""
        status, _ = self.stream([*self.prepare_run(settings, resumes), *flags])
        if status != 0:
            raise RuntimeError(f"prefopt train exited with {status}")
        return self.steps()

    def steps(self) -> list[Row]:
        return product.read_rows(self.run_folder / "metrics.jsonl")

    def summary(self) -> Row:
        return product.summary_of(self.run_folder)

    def padded_loop(
        self, settings: Settings, steps: list[list[Row]], micro_batch: int, precisions: list[str]
    ) -> list[list[Row]]:
        """The same training in transformers. Returns the steps of a run in each precision."""
        job = {"model": settings["model.path"], "learning_rate": settings["training.learning_rate"], "steps": steps}
        job |= {"device": self.device, "micro_batch": micro_batch, "precisions": precisions}
        return list(self.call_peer("padded_loop.py", job))
