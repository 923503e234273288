"""Runs the prefopt binary as a user would."""

import gzip
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("PREFOPT_BINARY", ROOT / ".deps" / "last-build" / "prefopt"))
TINY_MODEL = ROOT / "configs" / "tiny-model"
OWN_ROWS = ROOT / "configs" / "data" / "short-answers.train.jsonl"

Row = dict[str, Any]
Settings = dict[str, Any]

# The comparisons need the tokens that TRL makes of a row, unless they state otherwise.
AS_TRL_READS: Settings = {
    "data.as_chat": False,
    "data.special_tokens": "parse",
    "data.max_length": 1024,
    "data.train_on": "last",
}


def read_rows(path: Path) -> list[Row]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines() if line.strip()]


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def arguments_for(command: str, settings: Settings) -> list[str]:
    settings = AS_TRL_READS | settings
    return [command, os.devnull, *(f"{key}={json.dumps(value, default=str)}" for key, value in settings.items())]


def run(command: str, settings: Settings, *flags: str) -> str:
    return call(*arguments_for(command, settings), *flags)


def call(*arguments: str | Path, cache: str | None = None) -> str:
    variables = os.environ | ({"PREFOPT_CACHE": cache} if cache else {})
    done = subprocess.run([BINARY, *arguments], env=variables, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"prefopt exited with {done.returncode}: {done.stderr}")
    return done.stdout


def token_ids(settings: Settings) -> list[Row]:
    return [json.loads(line) for line in run("inspect", settings, "--json").splitlines()]


def train(settings: Settings, folder: Path, *flags: str) -> list[Row]:
    """Trains in file order on the CPU with a cold cache, saves in fp32, and returns the lines of metrics.jsonl."""
    fixed = {"data.shuffle": False, "training.device": "cpu", "output.dtype": "fp32", "output.overwrite": True}
    with tempfile.TemporaryDirectory() as cache:
        call(*arguments_for("train", {**fixed, **settings, "output.dir": folder}), *flags, cache=cache)
    return read_rows(folder / "metrics.jsonl")


def summary_of(folder: Path) -> Row:
    return dict(json.loads((folder / "summary.json").read_text()))
