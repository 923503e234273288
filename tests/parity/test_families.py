"""What passes between prefopt and transformers or PEFT, for the families whose files differ from llama's."""

import families
import peers
import peft
import product
import pytest
import torch
from safetensors.torch import load_file, save_file
from test_training import compare_on_own_rows

NAMES = ["qwen3_moe", "granitemoe", "granitemoehybrid", "gemma4_text, experts", "qwen3_moe, idle experts"]
NAMES += ["mixtral", "gpt_oss", "lfm2"]
NAMES += ["gemma3", "mistral3", "qwen3_vl", "qwen3_5", "qwen3_5_moe", "gemma4", "gemma4_unified"]
OWN = {"model.tokenizer": product.TINY_MODEL, "data.train": product.OWN_ROWS, "data.max_rows": 4}


def first_ids():
    return peers.expected_ids(peers.load_tokenizer(product.TINY_MODEL), product.read_rows(product.OWN_ROWS)[0])


def our_logps(settings, folder):
    step = product.train(OWN | settings | {"data.max_rows": 1, "training.learning_rate": 0}, folder)[0]
    return [step["logps/chosen"], step["logps/rejected"]]


@pytest.mark.parametrize("name", [name for name in NAMES if "idle" not in name])  # TRL cannot copy that one's adapter.
def test_an_adapter_of_peft_trains_as_in_trl(tmp_path, name):
    model = peers.make_family(tmp_path / "model", name)
    targets = peers.linear_targets(peers.load_model(model))
    adapter = peers.make_adapter(model, tmp_path / "adapter", r=3, lora_alpha=5, **targets)
    compare_on_own_rows(tmp_path, {"model.path": model, "model.adapter": adapter} | families.rate_for(name))


@pytest.mark.parametrize("targets", ["all-linear", ["q_proj", "down_proj"]], ids=["all", "some"])
@pytest.mark.parametrize("name", NAMES)
def test_a_new_adapter_loads_and_merges_alike(tmp_path, name, targets):
    if targets != "all-linear" and name == "granitemoehybrid":
        targets = ["q_proj", "output_linear"]
    if targets != "all-linear" and name == "lfm2":
        targets = ["out_proj", "w3"]
    model = peers.make_family(tmp_path / "model", name)
    lora = {"lora.rank": 2, "lora.targets": targets, "training.learning_rate": 0.02, "training.max_steps": 3}
    product.train(OWN | lora | {"model.path": model}, tmp_path / "run")
    adapter = tmp_path / "run" / "adapter"
    theirs = peers.load_adapted(model, adapter)
    assert peft.get_peft_model_state_dict(theirs).keys() == load_file(adapter / "adapter_model.safetensors").keys()
    expected = peers.pair_logps(theirs, first_ids())
    assert expected != pytest.approx(peers.pair_logps(peers.load_model(model), first_ids()), abs=0.1)
    assert our_logps({"model.path": model, "model.adapter": adapter}, tmp_path / "again") == pytest.approx(
        expected, rel=1e-5
    )

    product.call("export", adapter, tmp_path / "merged", "--merge")
    merged = peers.load_model(tmp_path / "merged")
    assert peers.pair_logps(merged, first_ids()) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_model_and_its_checkpoint_load_whole_in_their_class(tmp_path, name):
    model = peers.make_family(tmp_path / "model", name, dtype=torch.bfloat16)
    settings = {"model.path": model, "training.learning_rate": 0, "training.max_steps": 2, "output.save_steps": 1}
    product.train(OWN | settings | {"output.dtype": "auto"}, tmp_path / "run")
    checkpoint = max((tmp_path / "run" / "checkpoints").glob("step-*"))
    product.call("consolidate", checkpoint, tmp_path / "joined")
    product.call("export", checkpoint, tmp_path / "exported")
    source, saved = (load_file(each / "model.safetensors") for each in (model, tmp_path / "run" / "model"))
    assert source.keys() == saved.keys()
    assert all(torch.equal(source[key], saved[key]) for key in source)
    expected = peers.load_model(model)
    for folder in (tmp_path / "run" / "model", tmp_path / "joined", tmp_path / "exported"):
        loaded, report = type(expected).from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
        assert not any(report.values())
        assert all(torch.equal(value, loaded.state_dict()[key]) for key, value in expected.state_dict().items())


def test_published_extras_are_carried_and_float32_stays(tmp_path):
    model = peers.make_family(tmp_path / "model", "qwen3_5", dtype=torch.bfloat16)
    tensors = load_file(model / "model.safetensors") | {"mtp.fc.weight": torch.arange(6).view(2, 3)}
    tensors |= {key: value.float() + 1e-4 for key, value in tensors.items() if key.endswith("A_log")}
    save_file(tensors, model / "model.safetensors")
    product.train(OWN | {"model.path": model, "training.learning_rate": 0, "output.dtype": "auto"}, tmp_path / "run")
    saved = load_file(tmp_path / "run" / "model" / "model.safetensors")
    assert all(saved[key].dtype == value.dtype and torch.equal(saved[key], value) for key, value in tensors.items())


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5", "qwen3_5_text", "qwen3_moe", "ministral3", "gpt_oss", "mixtral"])
def test_a_reward_model_scores_alike(tmp_path, name):
    model = peers.make_family(tmp_path / "model", name)
    product.train(OWN | {"model.path": model, "objective.algo": "reward"}, tmp_path / "run")
    saved = tmp_path / "run" / "model"
    ours = product.train(
        OWN | {"model.path": saved, "objective.algo": "reward", "data.max_rows": 1}, tmp_path / "again"
    )
    ids = first_ids()
    reward = peers.load_model(saved)(torch.tensor([ids["prompt_ids"] + ids["chosen_ids"]])).logits.item()
    assert ours[0]["rewards/chosen"] == pytest.approx(reward, abs=1e-4)
