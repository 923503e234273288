#!/usr/bin/env python3
"""Sends a run's settings and metrics to Weights & Biases, and follows the run until it has finished.

Start it beside `prefopt train`, or afterwards. It needs `pip install wandb`, and reads WANDB_PROJECT and the SDK's
other variables. Started again, it continues the same tracked run.
"""

import argparse
import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wandb
import yaml

POLL_SECONDS = 2


def lines_of(folder: Path, follows: bool) -> Iterator[dict[str, Any]]:
    """The lines of metrics.jsonl. A resume replaces the file, which is then read from its start."""
    path, inode, offset = folder / "metrics.jsonl", 0, 0
    while True:
        is_last_pass = not follows or (folder / "summary.json").exists()
        if path.exists():
            with path.open("rb") as file:
                if (found := path.stat().st_ino) != inode:
                    inode, offset = found, 0
                file.seek(offset)
                while (line := file.readline()).endswith(b"\n"):
                    offset += len(line)
                    yield json.loads(line)
        if is_last_pass:
            return
        time.sleep(POLL_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's output.dir")
    parser.add_argument("--once", action="store_true", help="send what is there now, and do not wait for more")
    parser.add_argument("--id", help="the tracked run's id; by default it follows from the folder and the first step")
    arguments = parser.parse_args()
    folder, follows = arguments.run.resolve(), not arguments.once
    while not (folder / "config.yaml").exists():
        if not follows:
            parser.error(f"{folder} has no config.yaml; name a run's output.dir")
        print(f"waiting for a run in {folder}", flush=True)
        time.sleep(5 * POLL_SECONDS)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    # The times at which its lines arrived would tell of a private run's rows.
    while config["privacy"]["dp_enabled"] and not (folder / "summary.json").exists():
        if not follows:
            parser.error("a private run is sent when it has finished; leave out --once to wait for that")
        time.sleep(POLL_SECONDS)

    # A resume keeps the first step's line, and its time tells two runs in one folder apart. A private run has none.
    first_step = next((line for line in lines_of(folder, follows) if "learning_rate" in line), None)
    identity = json.dumps([str(folder), first_step, config["privacy"]["dp_enabled"] and config])
    quiet = wandb.Settings(x_disable_stats=True, x_disable_meta=True, disable_git=True, console="off")
    run_id = arguments.id or hashlib.sha256(identity.encode()).hexdigest()[:16]
    with wandb.init(id=run_id, name=folder.name, config=config, resume="allow", settings=quiet) as run:
        run.define_metric("*", step_metric="step")
        sent = {kind: run.summary.get(f"sent/{kind}", -1) for kind in ("step", "evaluation", "round")}
        for line in lines_of(folder, follows):
            kind = "round" if "online/round" in line else "evaluation" if "eval_loss" in line else "step"
            if (number := line.get("online/round", line["step"])) > sent[kind]:
                run.log({name: value for name, value in line.items() if value is not None})
                run.summary[f"sent/{kind}"] = sent[kind] = number


if __name__ == "__main__":
    main()
