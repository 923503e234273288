"""Shards and launchers, with PyTorch on the other side."""

import json
import subprocess
import sys

import product
import pytorch_shards
import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import load_file
from torch.distributed.checkpoint._consolidate_hf_safetensors import consolidate_safetensors_files

OWN = {
    "model.path": product.TINY_MODEL,
    "data.train": product.OWN_ROWS,
    "training.max_steps": 2,
    "training.learning_rate": 1e-3,
    "training.threads": 1,
}


def load_folder(folder):
    files = set(json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"].values())
    return {name: tensor for file in files for name, tensor in load_file(folder / file).items()}


def assert_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        torch.testing.assert_close(actual[name], tensor, rtol=0, atol=0, msg=name)


def test_shards_that_pytorch_wrote(tmp_path):
    pytorch_shards.save(pytorch_shards.every_kind, tmp_path / "shards")
    product.call("consolidate", tmp_path / "shards", tmp_path / "whole")
    expected = {name: tensor for name, (tensor, _) in pytorch_shards.every_kind().items()}
    assert_equal(load_folder(tmp_path / "whole"), expected)


def test_pytorch_and_transformers_read_a_checkpoint(tmp_path):
    sharded = {"distributed.processes": 3, "distributed.shard": "optimizer", "training.precision": "bf16"}
    product.train(OWN | sharded | {"output.save_steps": 2}, tmp_path / "run")
    checkpoint = tmp_path / "run" / "checkpoints" / "step-000002"
    expected = load_file(tmp_path / "run" / "model" / "model.safetensors")

    state = {name: torch.zeros_like(tensor) for name, tensor in expected.items()}
    dcp.load(state, storage_reader=dcp.HuggingFaceStorageReader(str(checkpoint)), no_dist=True)
    assert_equal(state, expected)

    (tmp_path / "theirs").mkdir()
    consolidate_safetensors_files(str(checkpoint), str(tmp_path / "theirs"), dict.fromkeys(expected, 1))
    assert_equal(load_folder(tmp_path / "theirs"), expected)

    product.call("consolidate", checkpoint, tmp_path / "ours", "--max-file-size", "100kB")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours").state_dict()
    assert_equal({name: loaded[name] for name in expected}, expected)


def test_torchrun_starts_the_same_run_and_restarts_it(tmp_path):
    settings = OWN | {"training.max_steps": 40, "output.save_steps": 5, "training.effective_batch_size": 8}
    product.train(settings | {"distributed.processes": 2}, tmp_path / "own")
    fixed = {"data.shuffle": False, "training.device": "cpu", "output.dir": tmp_path / "run"}
    command = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=2", "--max-restarts=1"]
    command += ["--standalone", "--local-addr=127.0.0.1", product.BINARY]
    with subprocess.Popen(
        command + product.arguments_for("train", settings | fixed), stderr=subprocess.PIPE, text=True
    ) as run:
        assert any(line.startswith("checkpoint: ") for line in run.stderr)
        subprocess.run(["pkill", "-KILL", "--newest", "--parent", str(run.pid)], check=True)
        rest = run.stderr.read()
    assert run.returncode == 0, rest
    assert "started by torchrun" in rest and "resuming from" in rest
    assert_equal(*(load_file(tmp_path / name / "model" / "model.safetensors") for name in ("run", "own")))
