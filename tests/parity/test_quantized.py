"""A quantised base trains as TRL trains the decoded model."""

import json

import gguf
import peers
import product
import pytest
import quantized
import torch
import transformers
from exported import export, make_model
from safetensors.torch import load_file
from test_training import OPTIMIZERS, STEPS
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

OWN = {"model.tokenizer": product.TINY_MODEL, "data.train": product.OWN_ROWS}


def compare_with_decoded(tmp_path, ours, decoded):
    adapter = peers.make_adapter(decoded, tmp_path / "start", r=3, **peers.linear_targets(peers.load_model(decoded)))
    settings = STEPS | OPTIMIZERS["sgd"][0] | OWN | {"model.path": decoded, "model.adapter": adapter}
    steps = product.train(settings | ours, tmp_path / "run")
    trainer = peers.make_trainer(settings, product.read_rows(product.OWN_ROWS)[:8])
    trainer.train()
    losses = [line["loss"] for line in peers.step_logs(trainer)]
    assert abs(losses[-2] - losses[0]) > 0.01
    assert [line["loss"] for line in steps] == pytest.approx(losses, abs=1e-4)
    start, end = (peers.load_adapted(decoded, each) for each in (adapter, tmp_path / "run" / "adapter"))
    error = peers.update_error(start, end, trainer.model)
    gap = max(abs(line["loss"] - loss) for line, loss in zip(steps, losses, strict=True))
    print(f"loss within {gap:.1e}, update within {error:.1e}")
    assert error < 1e-3

    product.call("export", tmp_path / "run", tmp_path / "merged", "--merge")
    merged, expected = peers.load_model(tmp_path / "merged").state_dict(), end.merge_and_unload().state_dict()
    assert all(torch.allclose(merged[key], value, atol=1e-6) for key, value in expected.items())


@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_nf4_while_loading(tmp_path, name):
    model = peers.make_family(tmp_path / "model", name)
    _, decoded = quantized.four_bit_models(model, tmp_path, quant_type="nf4", nests=True)
    compare_with_decoded(tmp_path, {"model.path": model, "model.quantization": "nf4"}, decoded)


STORED = {
    "nested": {"quant_type": "nf4", "nests": True},
    "fp4, one module dense": {"quant_type": "fp4", "skipped": "k_proj"},
    "stored as bf16": {"quant_type": "nf4", "blocksize": 128, "quant_storage": torch.bfloat16},
}


@pytest.mark.parametrize("kind", STORED)
@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_stored_in_four_bits(tmp_path, name, kind):
    stored, decoded = quantized.four_bit_models(peers.make_family(tmp_path / "model", name), tmp_path, **STORED[kind])
    compare_with_decoded(tmp_path, {"model.path": stored}, decoded)


def test_a_checkpoint_that_transformers_quantised(tmp_path):
    options = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    source = peers.make_model(tmp_path / "model", vocab_size=509, hidden_size=64, intermediate_size=128)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, quantization_config=options, device_map="cpu")
    model.save_pretrained(tmp_path / "stored")
    decoded = quantized.rewrite(source, tmp_path / "decoded", model.dequantize(torch.float32).state_dict())
    compare_with_decoded(tmp_path, {"model.path": tmp_path / "stored"}, decoded)


@pytest.mark.parametrize("tile", [[4, 4], None], ids=["tiles", "whole"])
@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_stored_in_fp8(tmp_path, name, tile):
    model = peers.make_family(tmp_path / "model", name)
    stored, decoded = load_file(model / "model.safetensors"), load_file(model / "model.safetensors")
    for key, values in list(stored.items()):
        if quantized.is_projection(key, values):
            shape = [side // 4 for side in values.shape] if tile else []
            stored[key], scales = (values * 100).to(torch.float8_e4m3fn), 0.005 + 0.01 * torch.rand(shape)
            stored[f"{key}_scale_inv"] = scales
            decoded[key] = Fp8Dequantize(None)._dequantize_one(stored[key], scales).float()
    config = {"quant_method": "fp8", "weight_block_size": tile}
    ours = {"model.path": quantized.rewrite(model, tmp_path / "stored", stored, config)}
    compare_with_decoded(tmp_path, ours, quantized.rewrite(model, tmp_path / "decoded", decoded))


def compressed(strategy, **more):
    weights = {"type": "float", "num_bits": 8, "strategy": strategy} | more
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": weights}}}


SERVING_FORMS = {
    "AutoFP8": ("tensor", {"quant_method": "fp8", "activation_scheme": "static"}),
    "by channel": ("channel", compressed("channel")),
    "by block": ("block", compressed("block", block_structure=[4, 4])),
    "NVIDIA": ("tensor", None),
}


@pytest.mark.parametrize("form", SERVING_FORMS)
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_stored_in_the_fp8_of_vllm_and_nvidia(tmp_path, name, form):
    strategy, config = SERVING_FORMS[form]
    model = peers.make_family(tmp_path / "model", name)
    stored, decoded = load_file(model / "model.safetensors"), load_file(model / "model.safetensors")
    for key, values in list(stored.items()):
        if quantized.is_projection(key, values):
            rows, columns = values.shape
            shape = {"tensor": [], "channel": [rows, 1], "block": [rows // 4, columns // 4]}[strategy]
            stored[key], scales = (values * 100).to(torch.float8_e4m3fn), 0.005 + 0.01 * torch.rand(shape)
            stored |= {f"{key}_scale": scales, key.replace("weight", "input_scale"): torch.ones(())}
            decoded[key] = stored[key].float() * (scales.kron(torch.ones(4, 4)) if strategy == "block" else scales)
    stored["model.layers.0.self_attn.k_proj.k_scale"] = torch.ones(())
    folder = quantized.rewrite(model, tmp_path / "stored", stored, config)
    if config is None:
        (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "FP8"}}))
    compare_with_decoded(tmp_path, {"model.path": folder}, quantized.rewrite(model, tmp_path / "decoded", decoded))


def mxfp4_models(folder):
    """gpt-oss with random codes in its experts, and the same as transformers decodes it."""
    model = make_model(folder / "model", "gpt_oss")
    stored, decoded = load_file(model / "model.safetensors"), load_file(model / "model.safetensors")
    for key, values in list(stored.items()):
        if values.ndim == 3:
            experts, inputs, outputs = stored.pop(key).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(119, 123, blocks.shape[:-1], dtype=torch.uint8)
            stored |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
            decoded[key] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    config = {"quant_method": "mxfp4"}
    return quantized.rewrite(model, folder / "stored", stored, config), quantized.rewrite(
        model, folder / "decoded", decoded
    )


def test_stored_in_mxfp4(tmp_path):
    stored, decoded = mxfp4_models(tmp_path)
    compare_with_decoded(tmp_path, {"model.path": stored}, decoded)


def test_mxfp4_stays_exact_in_a_merge_and_in_a_gguf_file(tmp_path):
    stored, decoded = mxfp4_models(tmp_path)
    product.train(OWN | {"model.path": stored, "lora.rank": 2, "training.max_steps": 1}, tmp_path / "run")
    product.call("export", tmp_path / "run", tmp_path / "merged", "--merge")
    source, merged = (load_file(each / "model.safetensors") for each in (stored, tmp_path / "merged"))
    assert source.keys() == merged.keys()
    assert all(torch.equal(source[key], merged[key]) for key in source if ".experts." in key)
    exact = {each.name: each.data for each in gguf.GGUFReader(export(decoded, tmp_path, "f32")).tensors}
    tensors = gguf.GGUFReader(export(tmp_path / "run", tmp_path, "q4_k_m")).tensors
    experts = [each for each in tensors if each.name.endswith("_exps.weight")]
    assert [each.tensor_type.name for each in experts] == ["MXFP4"] * 6
    assert all((gguf.dequantize(each.data, each.tensor_type) == exact[each.name]).all() for each in experts)
    flags = ["--raw", "--prompt", "The capital", "--max-tokens", "12", "--json"]
    ours = json.loads(product.call("generate", export(stored, tmp_path, "f16"), *flags))["token_ids"]
    assert ours == peers.greedy_ids(peers.load_model(decoded), peers.load_tokenizer(decoded).encode("The capital"), 12)
