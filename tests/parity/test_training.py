import json

import families
import peers
import product
import pytest
import torch
import transformers

OPTIMIZERS = {
    "adamw": ({"training.learning_rate": 1e-3, "training.weight_decay": 0.1, "training.warmup_steps": 1}, 1e-2),
    "sgd": ({"training.optimizer": "sgd", "training.learning_rate": 0.05, "training.lr_scheduler": "cosine"}, 1e-3),
}
STEPS = {"training.effective_batch_size": 4, "training.max_steps": 6, "data.max_rows": 8}


def compare(tmp_path, settings, trainer, tolerance):
    ours = product.train(settings, tmp_path / "run")
    trainer.train()
    theirs = peers.step_logs(trainer)
    assert len(ours) == len(theirs) == settings["training.max_steps"]
    assert abs(theirs[-2]["loss"] - theirs[0]["loss"]) > 0.01, "the rate is too low to show anything"
    for a, b in zip(ours, theirs, strict=True):
        assert a["loss"] == pytest.approx(b["loss"], abs=1e-4)
        for key in a.keys() & b.keys() - {"rewards/accuracies"}:
            assert a[key] == pytest.approx(b[key], rel=1e-3, abs=1e-4), key
    compare_updates(tmp_path, settings, trainer, tolerance)


def compare_updates(tmp_path, settings, trainer, tolerance):
    ours, theirs = product.read_rows(tmp_path / "run" / "metrics.jsonl"), peers.step_logs(trainer)
    base = settings["model.path"]
    if "model.adapter" in settings:
        start, end = (
            peers.load_adapted(base, each) for each in (settings["model.adapter"], tmp_path / "run" / "adapter")
        )
    else:
        start, end = peers.load_model(base), peers.load_model(tmp_path / "run" / "model")
    error = peers.update_error(start, end, trainer.model)
    gap = max(abs(a["loss"] - b["loss"]) for a, b in zip(ours, theirs, strict=True))
    print(f"loss within {gap:.1e}, update within {error:.1e}")
    assert error < tolerance


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("algo", ["dpo", "orpo", "sft"])
@pytest.mark.parametrize("name", ["hh-harmless", "qa-feedback"])
def test_real_rows(tmp_path, test_data, name, algo, optimizer):
    path = test_data / "data" / f"{name}.train.jsonl.gz"
    rows = product.read_rows(path)[:8]
    if name == "hh-harmless":
        rows = [peers.split_transcript(row) for row in rows]
    settings = (
        STEPS
        | OPTIMIZERS[optimizer][0]
        | {
            "model.path": peers.make_model(tmp_path / "model", vocab_size=32000),
            "model.tokenizer": test_data / "tokenizers" / "tinyllama",
            "data.train": path,
            "objective.algo": algo,
        }
    )
    # TRL's ORPO takes its NLL over a micro-batch's tokens, which is a mean per sequence only at one pair.
    trainer = peers.make_trainer(settings, rows, micro_batch=1 if algo == "orpo" else 2)
    if algo == "orpo" and name == "qa-feedback":
        settings["data.train"] = product.write_rows(tmp_path / "ids.jsonl", peers.trained_ids(trainer))
    compare(tmp_path, settings, trainer, OPTIMIZERS[optimizer][1])


@pytest.mark.parametrize("algo", ["dpo", "sft"])
def test_8_bit_adamw(tmp_path, monkeypatch, algo):
    """Nearer to bitsandbytes than exact AdamW is, and the checkpoint's moments are in bitsandbytes' form."""
    import bitsandbytes
    import safetensors.torch

    def quantize(values, code, absmax, codes, block_size):
        """Its kernel for any device, which takes the nearest code as its CUDA kernel does. The one for CPUs looks
        codes up in a table that has nothing below 1.5e-5."""
        general = torch.library.get_kernel("bitsandbytes::quantize_blockwise", "XLA")
        found = general.call_boxed(torch.DispatchKeySet(torch.DispatchKey.CPU), values, code, block_size)
        # prefopt's one difference: a second moment above 0 keeps at least the lowest code above 0.
        codes.copy_(found[0].maximum(values > 0) if code[0] == 0 else found[0])
        absmax.copy_(found[1])

    monkeypatch.setattr(bitsandbytes.backends.cpu.ops, "_quant_blockwise_fp32_direct", quantize)

    settings = STEPS | OPTIMIZERS["adamw"][0] | {"objective.algo": algo, "data.train": product.OWN_ROWS}
    settings |= {"model.path": peers.make_model(tmp_path / "model"), "model.tokenizer": product.TINY_MODEL}
    trainer = peers.make_trainer(settings, product.read_rows(product.OWN_ROWS)[:8], micro_batch=2)
    trainer.optimizer_cls_and_kwargs = (bitsandbytes.optim.AdamW8bit, {"lr": 1e-3, "min_8bit_size": 0})
    trainer.train()
    start = peers.load_model(settings["model.path"])
    errors = {}
    for name in ("adamw", "adamw_8bit"):
        product.train(settings | {"training.optimizer": name, "output.save_steps": 6}, tmp_path / name)
        errors[name] = peers.update_error(start, peers.load_model(tmp_path / name / "model"), trainer.model)
    print(errors)
    assert errors["adamw_8bit"] < min(1e-2, errors["adamw"] / 5)

    (path,) = (tmp_path / "adamw_8bit/checkpoints/step-000006/optimizer").iterdir()
    ours, name = safetensors.torch.load_file(path), "model.embed_tokens.weight"
    theirs = trainer.optimizer.state[trainer.model.get_parameter(name)]
    for number, moment in enumerate(("exp_avg", "exp_avg_sq"), 1):
        gaps = (ours[f"{name}.{moment}"].int() - theirs[f"state{number}"].int()).abs()
        assert (gaps == 0).float().mean() > 0.99
        assert torch.allclose(ours[f"{name}.{moment}.absmax"], theirs[f"absmax{number}"], rtol=0.01)


MODELS = {
    "biases": {"attention_bias": True, "mlp_bias": True},
    "padding-token": {"pad_token_id": 3},
    "tied": {"tie_word_embeddings": True, "num_key_value_heads": 4},
    "head-dim": {"head_dim": 18, "num_key_value_heads": 1},
    "linear-rope": {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}},
    "llama3-rope": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **families.LLAMA3}},
    "bf16-shards": {"dtype": torch.bfloat16, "shard": "30KB"},
    "fp16": {"dtype": torch.float16},
}


@pytest.mark.parametrize("name", MODELS)
def test_model_variants(tmp_path, name):
    model = peers.make_model(tmp_path / "model", vocab_size=509, **MODELS[name])
    compare_on_own_rows(tmp_path, {"model.path": model})


def compare_on_own_rows(tmp_path, changes):
    own = {"model.path": product.TINY_MODEL, "model.tokenizer": product.TINY_MODEL, "data.train": product.OWN_ROWS}
    settings = STEPS | OPTIMIZERS["sgd"][0] | own | changes
    compare(tmp_path, settings, peers.make_trainer(settings, product.read_rows(product.OWN_ROWS)[:8]), 1e-3)


@pytest.mark.parametrize("name", families.CASES)
def test_families(tmp_path, name):
    compare_on_own_rows(tmp_path, {"model.path": peers.make_family(tmp_path / "model", name)} | families.rate_for(name))


@pytest.mark.parametrize("name", ["llama", "qwen3", "olmo3", "gemma3_text", "phi3, short"])
def test_adapters(tmp_path, name):
    model = peers.make_family(tmp_path / "model", name)
    adapter = peers.make_adapter(model, tmp_path / "adapter", r=4, lora_alpha=6, target_modules="all-linear")
    compare_on_own_rows(tmp_path, {"model.path": model, "model.adapter": adapter, "training.learning_rate": 0.2})


OBJECTIVES = [{"algo": algo} for algo in ("hinge", "ipo", "dpo_norm", "simpo", "cpo", "apo_zero", "apo_down")] + [
    *({"algo": algo} for algo in ("nca_pair", "bco_pair")),
    {"algo": "discopop", "beta": 0.5},
    {"algo": "exo_pair", "label_smoothing": 0.01},
    {"algo": "robust", "label_smoothing": 0.1},
    {"algo": "simpo", "label_smoothing": 0.1, "sft_weight": 0.5},
    {"algo": "dpo", "sft_weight": 0.5},
]


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda each: "-".join(map(str, each.values())))
def test_objectives(tmp_path, objective):
    compare_on_own_rows(tmp_path, {f"objective.{key}": value for key, value in objective.items()})


def test_sppo(tmp_path):
    """Its loss squares the log-ratios, so large ones magnify the rounding of TRL's float32 sums beyond 1e-4."""
    compare_on_own_rows(tmp_path, {"objective.algo": "sppo_hard", "objective.beta": 1, "training.learning_rate": 0.002})


def test_another_reference(tmp_path):
    other = peers.make_family(tmp_path / "other", "qwen2")
    compare_on_own_rows(tmp_path, {"model.reference": other})


def test_pretrained_model_trains_as_in_trl(tmp_path, smollm2):
    steps = {"training.effective_batch_size": 2, "training.max_steps": 3, "data.max_rows": 2}
    settings = steps | {"model.path": smollm2, "data.train": product.OWN_ROWS, "training.learning_rate": 1e-5}
    compare(tmp_path, settings, peers.make_trainer(settings, product.read_rows(product.OWN_ROWS)[:2]), 1e-2)


def test_pretrained_model_scores_as_in_transformers_and_loads_there(tmp_path, smollm2):
    settings = {"model.path": smollm2, "data.train": product.OWN_ROWS, "data.max_rows": 1, "training.learning_rate": 0}
    ours = product.train(settings | {"output.dtype": "auto"}, tmp_path)[0]

    saved, report = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not any(report.values())
    assert saved.dtype == torch.bfloat16
    assert json.loads((tmp_path / "model" / "config.json").read_text()) == json.loads(
        (smollm2 / "config.json").read_text()
    )
    source = peers.load_model(smollm2)
    assert all(torch.equal(a.float(), b) for a, b in zip(saved.parameters(), source.parameters(), strict=True))

    ids = peers.expected_ids(
        transformers.AutoTokenizer.from_pretrained(tmp_path / "model"), product.read_rows(product.OWN_ROWS)[0]
    )
    assert [ours["logps/chosen"], ours["logps/rejected"]] == pytest.approx(peers.pair_logps(source, ids), abs=1e-3)
