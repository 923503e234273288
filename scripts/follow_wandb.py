#!/usr/bin/env python3
"""Sends a run's settings and metrics to Weights & Biases, and follows the run until it has finished.

Start it beside `prefopt train`, or afterwards. It needs `pip install wandb`, and reads WANDB_PROJECT and the SDK's
other variables. Started again, it continues the same tracked run.
"""

import argparse
import contextlib
import hashlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wandb
import yaml

POLL_SECONDS = 2


def lines_of(folder: Path, follows: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """The lines of metrics.jsonl, each with its offset. A file that was replaced is read again from its start."""
    offset, last = 0, b""
    while True:
        is_last_pass = not follows or (folder / "summary.json").exists()
        with contextlib.suppress(FileNotFoundError), (folder / "metrics.jsonl").open("rb") as file:
            file.seek(offset - len(last))
            if file.read(len(last)) != last:
                offset, last = file.seek(0), b""
            while (line := file.readline()).endswith(b"\n"):
                yield offset, json.loads(line)
                offset, last = offset + len(line), line
        if is_last_pass:
            return
        time.sleep(POLL_SECONDS)


def await_run(folder: Path, follows: bool) -> tuple[dict[str, Any], str]:
    """Waits until the folder has a run that may be sent. Returns its config, and an id that a resume keeps."""
    while not (folder / "config.yaml").exists():
        if not follows:
            sys.exit(f"{folder} has no config.yaml; name a run's output.dir")
        print(f"waiting for a run in {folder}", flush=True)
        time.sleep(5 * POLL_SECONDS)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    # The times at which its lines arrived would tell of a private run's rows.
    while config["privacy"]["dp_enabled"] and not (folder / "summary.json").exists():
        if not follows:
            sys.exit("a private run is sent when it has finished; leave out --once to wait for that")
        time.sleep(POLL_SECONDS)
    # A resume keeps the first step's line, and its time tells two runs in one folder apart. A private run has none.
    first_step = next((line for _, line in lines_of(folder, follows) if "learning_rate" in line), None)
    identity = json.dumps([str(folder), first_step, config["privacy"]["dp_enabled"] and config])
    return config, hashlib.sha256(identity.encode()).hexdigest()[:16]


def send_run(folder: Path, follows: bool, run_id: str | None) -> bool:
    """Sends the folder's run. Returns False if another run took its place."""
    config, own_id = await_run(folder, follows)
    quiet = wandb.Settings(x_disable_stats=True, x_disable_meta=True, disable_git=True, console="off")
    with wandb.init(id=run_id or own_id, name=folder.name, config=config, resume="allow", settings=quiet) as run:
        run.define_metric("*", step_metric="step")
        sent = {kind: run.summary.get(f"sent/{kind}", -1) for kind in ("step", "evaluation", "round")}
        for offset, line in lines_of(folder, follows):
            if offset == 0 and await_run(folder, follows)[1] != own_id:
                return False
            kind = "round" if "online/round" in line else "evaluation" if "eval_loss" in line else "step"
            if (number := line.get("online/round", line["step"])) > sent[kind]:
                run.log({name: value for name, value in line.items() if value is not None})
                run.summary[f"sent/{kind}"] = sent[kind] = number
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's output.dir")
    parser.add_argument("--once", action="store_true", help="send what is there now, and do not wait for more")
    parser.add_argument("--id", help="the tracked run's id; by default it follows from the folder and the first step")
    arguments = parser.parse_args()
    while not send_run(arguments.run.resolve(), not arguments.once, arguments.id):
        print(f"a new run has started in {arguments.run}", flush=True)


if __name__ == "__main__":
    main()
