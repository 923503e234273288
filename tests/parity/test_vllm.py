"""The command in an adapter's model card, in vLLM's own loader. PREFOPT_VLLM_PYTHON names an interpreter with vLLM."""

import json
import os
import re
import subprocess
from pathlib import Path

import product
import pytest
from exported import EXPORTED, make_model
from safetensors.torch import load_file, save_file

PYTHON = os.environ.get("PREFOPT_VLLM_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="PREFOPT_VLLM_PYTHON is not set")
# vLLM needs the image processors of the multimodal families, which the tiny models lack.
MULTIMODAL = ("gemma3", "mistral3", "qwen3_vl", "qwen3_5", "qwen3_5_moe", "gemma4", "gemma4_unified")


@pytest.fixture(scope="module")
def load():
    script = Path(__file__).with_name("vllm_loader.py")
    with subprocess.Popen([PYTHON, "-P", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as loader:

        def ask(folder, command):
            print(json.dumps([str(folder), command]), file=loader.stdin, flush=True)
            return json.loads(next(line for line in loader.stdout if line.startswith("answer:")).partition(":")[2])

        yield ask


def trained(folder, name, settings):
    """Returns an adapter, and the command in its card."""
    sizes = {"conv_dim": 128, "block_dim": 128} if "lfm2" in name else {} if "gemma4" in name else {"head_dim": 32}
    base = make_model(folder / "model", name, hidden_size=128, **sizes)
    product.train(
        {"model.path": base, "data.train": product.OWN_ROWS, "training.max_steps": 1} | settings, folder / "run"
    )
    adapter = folder / "run" / "adapter"
    factors = load_file(adapter / "adapter_model.safetensors")
    for number, key in enumerate(sorted(key for key in factors if "lora_B" in key), 1):
        factors[key].fill_(number)
    save_file(factors, adapter / "adapter_model.safetensors")
    command = re.search(r"## Serving\n.*?\n    (.*?)\n", (adapter / "README.md").read_text(), re.DOTALL)[1]
    return adapter, re.sub(r"(?<=^vllm serve )\S+", str(base), command)


@pytest.mark.parametrize("name", [name for name in EXPORTED if name not in MULTIMODAL and "phi3" not in name])
def test_every_factor_reaches_the_model(load, tmp_path, name):
    targets = {"lora.targets": ["q_proj", "o_proj"]} if name == "mixtral" else {}
    adapter, command = trained(tmp_path, name, {"lora.rank": 24} | targets)
    assert load(adapter, command) == []


@pytest.mark.parametrize(
    ("name", "flag", "error"),
    [("llama", " --max-lora-rank 32", "max_lora_rank"), ("qwen3_moe", " --enable-mixed-moe-lora-format", "3D MoE")],
)
def test_each_flag_is_needed(load, tmp_path, name, flag, error):
    adapter, command = trained(tmp_path, name, {"lora.rank": 24})
    assert error in load(adapter, command.replace(flag, ""))


def test_an_adapter_with_its_own_head_needs_the_merge_that_its_card_names(load, tmp_path):
    adapter, command = trained(tmp_path, "llama", {"lora.rank": 2, "lora.modules_to_save": ["lm_head"]})
    assert command == "prefopt export . ../merged --merge"
    assert "modules_to_save" in load(adapter, f"vllm serve {tmp_path}/model --enable-lora --lora-modules tuned=.")


def test_mixtrals_experts_need_the_merge_that_the_card_names(load, tmp_path):
    adapter, command = trained(tmp_path, "mixtral", {"lora.rank": 2})
    assert command == "prefopt export . ../merged --merge"
    flags = """--enable-mixed-moe-lora-format --lora-modules '{"name": "a", "path": ".", "is_3d_lora_weight": true}'"""
    lost = load(adapter, f"vllm serve {tmp_path}/model --enable-lora {flags}")
    assert len(lost) == 4
    assert all(".experts." in name for name in lost)
