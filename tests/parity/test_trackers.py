"""A real MLflow server on the loopback interface, and the SDK of Weights & Biases in its offline mode."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter

import product
import pytest
from servers import ask, serve

TINY = ["train", product.ROOT / "configs" / "tiny.yaml", "output.eval_steps=4", "output.check_prompts=0"]


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    pytest.importorskip("mlflow")
    folder = tmp_path_factory.mktemp("mlflow")
    quiet = ["env", "MLFLOW_DISABLE_TELEMETRY=true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"]
    store = ["--backend-store-uri", f"sqlite:///{folder}/runs.db", "--artifacts-destination", folder, "--workers", 1]
    with serve(lambda port: [*quiet, sys.executable, "-m", "mlflow", "server", "--port", port, *store]) as url:
        yield url


def only_run(url, experiment):
    api = f"{url}/api/2.0/mlflow"
    number = ask(f"{api}/experiments/get-by-name?experiment_name={experiment}")["experiment"]["experiment_id"]
    (run,) = ask(f"{api}/runs/search", {"experiment_ids": [number]})["runs"]
    history = f"{api}/metrics/get-history?run_id={run['info']['run_id']}&max_results=20000&metric_key="
    run["points"] = sorted(
        (point["key"], point.get("step", 0), point["value"], point["timestamp"])
        for metric in run["data"]["metrics"]
        for point in ask(history + metric["key"])["metrics"]
    )
    return run


def points_in(folder):
    lines = product.read_rows(folder / "metrics.jsonl")
    return sorted(
        (key, line["step"], value)
        for line in lines
        for key, value in line.items()
        if key != "step" and value is not None
    )


def assert_has_all_once(run, folder):
    """A step's line and its evaluation's both have the epoch and ε, and MLflow merges them if they arrive together."""
    sent, written = Counter(point[:3] for point in run["points"]), Counter(points_in(folder))
    assert sent.keys() == written.keys()
    assert sent <= written


def records_in(path):
    """W&B's file is a log in LevelDB's format: blocks of 32 KiB, in which each piece has a header of 7 bytes."""
    content, at, record = path.read_bytes(), 7, b""
    while at < len(content):
        if -at % 32768 < 7:
            at += -at % 32768
        size, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        record += content[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):
            yield record
            record = b""


def stop_midway(arguments, folder):
    with subprocess.Popen([product.BINARY, *arguments], cwd=product.ROOT, stderr=subprocess.DEVNULL) as job:
        while not (folder / "metrics.jsonl").exists() or (folder / "metrics.jsonl").read_text().count("\n") < 5:
            assert job.poll() is None
            time.sleep(0.01)
        job.send_signal(signal.SIGTERM)
    assert job.returncode == 75


def test_mlflow_has_every_metric_once_after_a_resume(tmp_path, mlflow):
    arguments = [*TINY, f"output.dir={tmp_path}/my run", f"output.mlflow={mlflow}/", "training.max_steps=100"]
    stop_midway(arguments, tmp_path / "my run")
    assert only_run(mlflow, "prefopt")["info"]["status"] == "KILLED"
    product.call(*arguments)
    run = only_run(mlflow, "prefopt")
    assert (run["info"]["status"], run["info"]["run_name"]) == ("FINISHED", "my run")
    assert_has_all_once(run, tmp_path / "my run")
    settings = {entry["key"]: entry.get("value", "") for entry in run["data"]["params"]}
    assert (settings["training.max_steps"], settings["model.path"]) == ("100", "configs/tiny-model")


def test_mlflow_learns_no_times_of_a_private_run(tmp_path, mlflow):
    tracked = [f"output.mlflow={mlflow}", "output.mlflow_experiment=private"]
    product.call(*TINY, f"output.dir={tmp_path}", "privacy.dp_enabled=true", "training.max_steps=8", *tracked)
    run = only_run(mlflow, "private")
    assert_has_all_once(run, tmp_path)
    assert {point[3] for point in run["points"]} == {run["info"]["start_time"], run["info"]["end_time"]}
    assert run["info"]["start_time"] == run["info"]["end_time"]


def follow(folder):
    pytest.importorskip("wandb")
    offline = {"WANDB_MODE": "offline", "WANDB_DIR": str(folder.parent), "WANDB_ERROR_REPORTING": "false"}
    script = [sys.executable, product.ROOT / "scripts" / "follow_wandb.py", folder]
    return subprocess.Popen(script, env=os.environ | offline)


def points_sent_to(path):
    from wandb.proto import wandb_internal_pb2

    points = []
    for data in records_in(path):
        record = wandb_internal_pb2.Record.FromString(data)
        assert record.WhichOneof("record_type") not in ("stats", "environment", "output_raw")
        row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        points += [(key, row["step"], value) for key, value in row.items() if key != "step" and key[0] != "_"]
    return sorted(points)


@pytest.mark.parametrize("overwrites", [False, True])
def test_the_script_follows_a_run_into_wandb(tmp_path, overwrites):
    folder = tmp_path / "run"
    with follow(folder) as follower:
        arguments = [*TINY, f"output.dir={folder}", "training.max_steps=100"]
        stop_midway(arguments, folder)
        first_attempt = points_in(folder)
        time.sleep(20)  # The script reads the lines of the first attempt.
        product.call(*arguments, f"output.overwrite={overwrites}")
        assert follower.wait(60) == 0
    sent = [points_sent_to(path) for path in sorted(tmp_path.glob("wandb/offline-*/*.wandb"))]
    assert sent == ([first_attempt] if overwrites else []) + [points_in(folder)]
