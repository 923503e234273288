"""What the stages share: the sizes for a device, random models, real rows, and ways to run prefopt and its peers."""

import contextlib
import json
import math
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import product
import workloads
from product import Row, Settings

from gpu_check.kernel_table import time_by_kernel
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

    llama: str = "1B"
    large: str = "8B"
    hybrid: str = "qwen3.5-4B"
    mixture: str = "qwen3-30B-A3B-layers"
    gemma: str = "gemma4-200M"
    qwen3: str = "qwen3-1.7B"
    small: str = "18M"
    pressed: str = "1B"  # for running out of memory
    step_pairs: int = 128
    steps: int = 5
    max_length: int = 1024
    texts: int = 256  # that are decoded at once
    new_tokens: int = 200


SIZES = {
    "cuda": Sizes(),
    "cpu": Sizes("2M", "18M", "hybrid-2M", "mixture-2M", "gemma4-2M", "qwen3-2M", "2M", "18M", 16, 4, 256, 4, 40),
}
SECONDS = "perf/seconds_per_step"


def timed_median(steps: list[Row], key: str) -> float:
    return float(statistics.median(step[key] for step in steps[WARM_UP_STEPS:]))


def describe_run(steps: list[Row]) -> str:
    return (
        f"{timed_median(steps, 'perf/pairs_per_second'):.1f} pairs/s at {timed_median(steps, 'perf/mfu'):.1%} MFU "
        f"in {steps[-1]['memory/peak_bytes'] / 1e9:.1f} GB"
    )


def largest_gap(ours: list[Row], theirs: list[Row], key: str = "loss") -> float:
    """Over the steps, relative to the second run's value or to 1. Infinite if a value is not finite."""
    gaps = [
        math.inf if None in (a[key], b[key]) else abs(a[key] - b[key]) / max(abs(b[key]), 1)
        for a, b in zip(ours, theirs, strict=True)
    ]
    return float(max(gaps)) if all(map(math.isfinite, gaps)) else math.inf


class Bench:
    """One stage's view of the machine. Everything that it starts writes its standard error into the stage's log."""

    def __init__(self, device: str, scratch: Path, has_peers: bool, findings: Findings) -> None:
        self.has_peers = has_peers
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
        words = [str(word) for word in command]
        print(f"\n{time.strftime('%X')} $ {shlex.join(words)}", flush=True)
        return subprocess.Popen(words, env=self.environment(variables), text=True, **streams)

    def environment(self, variables: dict[str, str] | None = None) -> dict[str, str]:
        """A process's variables. It gets a cache of its own, so that no run finds the reference scored."""
        own = {"PREFOPT_CACHE": tempfile.mkdtemp(dir=self.scratch), "TMPDIR": str(self.scratch)}
        return os.environ | own | (variables or {})

    def tracing(self) -> dict[str, str]:
        """The variables that make a process on a GPU record its kernels."""
        library = KIT / "lib" / "kernel_trace.so"
        return (
            {"KERNEL_TRACE": str(self.scratch / "trace"), "CUDA_INJECTION64_PATH": str(library)} if self.on_gpu else {}
        )

    def report_kernels(self, name: str, marker: str, periods: int) -> None:
        """Logs the time by kernel of the latest traced process. See time_by_kernel()."""
        if self.on_gpu:
            with self.findings.part(f"{name}'s trace"):
                summary, table = time_by_kernel(self.scratch / "trace", marker, periods)
                print(f"\n{name}, by kernel: {table}\n", flush=True)
                self.findings.report(summary)

    def call(self, command: list[Any], variables: dict[str, str] | None = None) -> str:
        """Returns its standard output, which the log does not get."""
        process = self.start(command, variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        output, _ = process.communicate()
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

    def start_peer(self, script: str) -> subprocess.Popen[str]:
        """Starts a script of benchmarks/, which imports its packages while it waits for its job."""
        sites = [KIT / "site", *([KIT / "gpu-site"] if self.on_gpu else []), os.environ["PYTHONPATH"]]
        own = {
            "PYTHONPATH": ":".join(map(str, sites)),
            "TQDM_DISABLE": "1",
            "PYTORCH_ALLOC_CONF": "expandable_segments:True",
            # On Hopper, PyTorch prefers cuDNN's attention, which compiles a plan for each new length of a batch.
            "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",
        }
        command = [sys.executable, KIT / "benchmarks" / script]
        return self.start(command, own, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    @staticmethod
    def ask_peer(peer: subprocess.Popen[str], job: Row) -> Iterator[Any]:
        """Gives a peer its job, and yields each line of JSON that it prints."""
        with peer:
            if peer.stdin:
                json.dump(job, peer.stdin, default=str)
                peer.stdin.close()
            for line in peer.stdout or ():
                with contextlib.suppress(json.JSONDecodeError):
                    yield json.loads(line)
        if peer.returncode != 0:
            raise RuntimeError(f"the peer exited with {peer.returncode}")

    def model(self, shape: str) -> Path:
        """A folder of random weights with the kit's tokenizer, which later stages find again."""
        if not (self.scratch / shape).exists():
            self.call([sys.executable, KIT / "benchmarks" / "random_model.py", self.device, self.scratch, shape])
        return Path(shutil.copytree(TOKENIZER, self.scratch / shape, dirs_exist_ok=True))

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

    def train(self, settings: Settings, resumes: bool = False, variables: dict[str, str] | None = None) -> list[Row]:
        """Returns the run's steps."""
        status, _ = self.stream(self.prepare_run(settings, resumes), variables)
        if status != 0:
            raise RuntimeError(f"prefopt train exited with {status}")
        return self.steps()

    def time_steps(self, settings: Settings, variables: dict[str, str] | None = None) -> list[Row]:
        """Like train(), but it ends the run before that saves its model."""
        command = self.prepare_run(settings)
        print(f"\n{time.strftime('%X')} $ {shlex.join(map(str, command))}", flush=True)
        return workloads.train_without_saving(
            command, self.run_folder, settings["training.max_steps"], self.environment(variables)
        )

    def steps(self) -> list[Row]:
        return product.read_rows(self.run_folder / "metrics.jsonl")

    def summary(self) -> Row:
        return product.summary_of(self.run_folder)
