"""Runs stages so that none can hide another: each in a process group of its own, with a log and a hard time limit."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MOST_FILES = 8
TABLE = "summary.md"
SKIPPED_STATUS = 77


class Findings:
    """What a stage tells the final table. Each line is on disk at once, so a stage that is killed loses none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.failed = False

    def report(self, text: str) -> None:
        print(f"found: {text}", flush=True)
        with self.path.open("a") as file:
            print(text, file=file)

    def expect(self, holds: bool, text: str) -> None:
        """Reports a figure beside its limit. If it is beyond that, the stage goes on, and fails at its end."""
        self.failed |= not holds
        self.report(text if holds else f"FAILED: {text}")

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        """An error within it fails the stage, but the stage's other parts still run."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.expect(False, f"{name}: {(str(error) or repr(error)).splitlines()[0]}")

    def skip(self, reason: str) -> None:
        self.report(reason)
        sys.exit(SKIPPED_STATUS)


@dataclass(frozen=True)
class Stage:
    name: str
    log: str
    limit_seconds: float
    work: Callable[[Any], None]  # takes what `make_context` makes of its Findings


@dataclass
class Result:
    name: str
    outcome: str = "not run"
    seconds: float = 0
    findings: list[str] = field(default_factory=list)


def run_stage(stage: Stage, make_context: Callable[[Findings], Any], log: Path, limit_seconds: float) -> Result:
    def in_child(findings: Findings) -> None:
        os.setpgid(0, 0)
        with log.open("a") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
        print(f"==== {stage.name}", flush=True)
        with findings.part(stage.name):
            stage.work(make_context(findings))
        sys.exit(findings.failed)

    start = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as found:
        child = multiprocessing.get_context("fork").Process(target=in_child, args=(Findings(Path(found.name)),))
        child.start()
        try:
            child.join(limit_seconds)
            status = child.exitcode
        finally:
            # Not SIGTERM, which a training run defers to the end of its step. This also ends what a stage left running.
            child.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid or 0, signal.SIGKILL)
        outcome = {0: "passed", SKIPPED_STATUS: "skipped", None: "TIMED OUT"}.get(status, "FAILED")
        return Result(stage.name, outcome, time.monotonic() - start, found.read().splitlines())


def describe(heading: str, results: list[Result]) -> str:
    lines = [heading, "", "| stage | outcome | seconds | found |", "|---|---|---|---|"]
    lines += [f"| {r.name} | {r.outcome} | {r.seconds:.0f} | {'; '.join(r.findings)} |" for r in results]
    if left := [result.name for result in results if result.outcome in ("not run", "out of budget")]:
        lines += ["", f"Still to run: gpu-check {' '.join(left)}"]
    return "\n".join(lines) + "\n"


def run_stages(
    stages: list[Stage],
    make_context: Callable[[Findings], Any],
    out: Path,
    heading: str,
    budget_seconds: float,
    patience: float = 1,
) -> bool:
    """Returns whether every stage passed or was skipped. `patience` multiplies their limits."""
    logs = {stage.log: out / f"{stage.log}.log" for stage in stages}
    if len(logs) >= MOST_FILES:
        raise ValueError(f"stages may have at most {MOST_FILES - 1} logs; let a new stage share one")
    out.mkdir(parents=True, exist_ok=True)
    table = out / TABLE
    earlier = f"{table.read_text()}\n" if table.exists() else ""  # A call adds to the logs and tables of those before.

    deadline = time.monotonic() + budget_seconds
    results = [Result(stage.name) for stage in stages]
    for index, stage in enumerate(stages):
        limit, left = patience * stage.limit_seconds, deadline - time.monotonic()
        if left < limit / 3:  # It would hardly finish, and a shorter one may.
            continue
        print(f"== {stage.name}, for at most {min(limit, left):.0f} s, into {logs[stage.log]}", flush=True)
        result = results[index] = run_stage(stage, make_context, logs[stage.log], min(limit, left))
        if result.outcome == "TIMED OUT" and left < limit:
            result.outcome = "out of budget"
        print(f"   {result.outcome} after {result.seconds:.0f} s", flush=True)
        table.write_text(earlier + describe(heading, results))  # in case this process is killed
    table.write_text(earlier + describe(heading, results))
    print(f"\n{describe(heading, results)}", end="", flush=True)
    return all(result.outcome in ("passed", "skipped") for result in results)
