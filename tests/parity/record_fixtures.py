"""Records what the peers give on the project's own tiny model and rows, for the C++ tests. Never runs prefopt."""

import io
import json
import os
import shutil
import zipfile
from typing import Any

import datasets
import families
import peers
import pyarrow.feather
import pytorch_shards
import quantized
import safetensors.torch
import samples
import small_tokenizers
import tokenizers
import torch
import transformers
import trl
from bitsandbytes.functional import create_dynamic_map
from product import OWN_ROWS, ROOT, TINY_MODEL, Settings, read_rows, write_rows
from safetensors.torch import save_file

FIXTURES = ROOT / "tests" / "fixtures"
CHAT_TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""
COMMON = {"training.effective_batch_size": 4, "training.max_steps": 6, "data.max_rows": 8}
RUNS: dict[str, Settings] = {
    "dpo-adamw": {"training.learning_rate": 2e-3, "training.weight_decay": 0.1, "training.warmup_steps": 1},
    "orpo-sgd": {
        "objective.algo": "orpo",
        "objective.orpo_lambda": 0.5,
        "training.optimizer": "sgd",
        "training.learning_rate": 0.3,
        "training.lr_scheduler": "cosine",
        "training.min_lr_ratio": 0.1,
    },
    "sft-sgd": {
        "objective.algo": "sft",
        "training.optimizer": "sgd",
        "training.learning_rate": 0.1,
        "training.lr_scheduler": "constant",
        "training.max_grad_norm": 0,
    },
}
METRICS = ("loss", "grad_norm", "learning_rate", "epoch", "nll_loss", "log_odds_ratio")


def make_tiny_model() -> None:
    """With <|im_start|> as BOS and <|im_end|> as EOS at the two ends, TRL's ORPO adds no token of its own."""
    tokenizer = small_tokenizers.byte_level("digits", 500)
    peers.make_model(
        TINY_MODEL, vocab_size=509, tie_word_embeddings=True, bos_token_id=2, eos_token_id=3, pad_token_id=3
    )
    small_tokenizers.write_config(
        TINY_MODEL, bos_token="<|im_start|>", eos_token="<|im_end|>", tokenizer_class="PreTrainedTokenizerFast"
    )
    tokenizer.save(str(TINY_MODEL / "tokenizer.json"), pretty=False)
    (TINY_MODEL / "chat_template.jinja").write_text(CHAT_TEMPLATE)


def record_training(name: str, settings: Settings) -> dict[str, Any]:
    trainer = peers.make_trainer(
        {"model.path": TINY_MODEL, **settings}, read_rows(OWN_ROWS)[: settings["data.max_rows"]]
    )
    trainer.train()
    trainer.model.save_pretrained(FIXTURES / "trained")
    (FIXTURES / "trained" / "model.safetensors").rename(FIXTURES / f"{name}.safetensors")
    shutil.rmtree(FIXTURES / "trained")
    steps = [
        {key: value for key, value in line.items() if key in METRICS or key.startswith(("rewards/", "logps/"))}
        for line in peers.step_logs(trainer)
    ]
    return {"name": name, "settings": settings, "steps": steps}


def record_tokenizers() -> list[dict[str, Any]]:
    cases = []
    for style in small_tokenizers.STYLES:
        tokenizer = small_tokenizers.make_tokenizer(style, FIXTURES / "tokenizers" / style)
        cases += [
            {"tokenizer": style, "text": text, "ids": tokenizer.encode(text).ids} for text in samples.AWKWARD_TEXTS
        ]
    processor = small_tokenizers.make_sentencepiece(FIXTURES / "tokenizers" / "sentencepiece")
    plain = [text for text in samples.AWKWARD_TEXTS if "<s>" not in text]
    return cases + [
        {"tokenizer": "sentencepiece", "text": text, "ids": processor.encode(text, add_bos=True)} for text in plain
    ]


def record_adapter() -> None:
    base = TINY_MODEL.relative_to(ROOT)
    targets = ["q_proj", "v_proj", "o_proj", "up_proj"]
    start = peers.make_adapter(
        base, FIXTURES / "peft-adapter", r=3, lora_alpha=4, use_rslora=True, target_modules=targets
    )
    settings = COMMON | {"training.optimizer": "sgd", "training.learning_rate": 0.2}
    trainer = peers.make_trainer(settings | {"model.path": base, "model.adapter": start}, read_rows(OWN_ROWS)[:8])
    trainer.train()
    trainer.model.save_pretrained(FIXTURES / "peft-adapter-trained", selected_adapters=["default"])
    (FIXTURES / "peft-adapter-trained" / "README.md").unlink()
    losses = [line["loss"] for line in peers.step_logs(trainer)]
    (FIXTURES / "peft-run.json").write_text(json.dumps({"settings": settings, "losses": losses}) + "\n")


def record_inference() -> None:
    """The held-out pairs' log-probs, without the recorded adapter and with it, and greedy answers."""
    tokenizer = peers.load_tokenizer(TINY_MODEL)
    pairs = [peers.expected_ids(tokenizer, row) for row in read_rows(OWN_ROWS.with_name("short-answers.eval.jsonl"))]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why is ice slippery?"}]
    prompts = {
        "chat": tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False),
        "raw": tokenizer.encode("One, two, three. " * 40),
    }
    models = {
        "base": peers.load_model(TINY_MODEL),
        "adapter": peers.load_adapted(TINY_MODEL, FIXTURES / "peft-adapter"),
    }
    record: dict[str, Any] = {
        "prompts": prompts,
        "lengths": [[len(p["chosen_ids"]), len(p["rejected_ids"])] for p in pairs],
    }
    for name, model in models.items():
        record[name] = [[round(logp, 5) for logp in peers.pair_logps(model.eval(), pair)] for pair in pairs]
    # The tiny model, whose head is its embedding, would only repeat its last token.
    shape: dict[str, Any] = {"hidden_size": 16, "intermediate_size": 24, "initializer_range": 0.4, "eos_token_id": 3}
    base = peers.make_model(FIXTURES / "untied-model", torch.bfloat16, vocab_size=509, **shape).relative_to(ROOT)
    (base / "generation_config.json").unlink()
    adapter = peers.make_adapter(base, FIXTURES / "untied-adapter", r=2, lora_alpha=40, target_modules=["v_proj"])
    models = {"answers": peers.load_model(base), "adapted answers": peers.load_adapted(base, adapter)}
    for name, model in models.items():
        record[name] = {form: peers.greedy_ids(model, prompt, 80) for form, prompt in prompts.items()}
    (FIXTURES / "inference.json").write_text(json.dumps(record) + "\n")


def record_tensor_files() -> None:
    grid = torch.arange(12.0).view(3, 4)
    state = torch.nn.Identity().state_dict()
    state.update(grid=grid, row=grid[1], transposed=grid.T, columns=grid[:, 1:3], parameter=torch.nn.Parameter(grid))
    state.update(bf16=grid.bfloat16(), fp16=grid.half(), counts=grid.long())
    torch.save(state, FIXTURES / "tensors.bin")
    for name in ("pickle", "safetensors"):
        (FIXTURES / "fuzz" / name).mkdir(parents=True, exist_ok=True)
    for protocol in (2, 5):
        torch.save(state, archive := io.BytesIO(), pickle_protocol=protocol)
        pickled = zipfile.ZipFile(archive).read("archive/data.pkl")
        (FIXTURES / "fuzz" / "pickle" / f"protocol-{protocol}.pkl").write_bytes(pickled)
    tensors = {"grid": grid, "scalar": grid.sum().bfloat16(), "none": torch.zeros(0, 3)}
    safetensors.torch.save_file(tensors, FIXTURES / "fuzz" / "safetensors" / "three", {"format": "pt"})


def record_dynamic_maps() -> None:
    maps = {name: create_dynamic_map(signed=name == "signed").tolist() for name in ("signed", "unsigned")}
    (FIXTURES / "dynamic-maps.json").write_text(json.dumps(maps) + "\n")


def record_tables() -> None:
    rows = datasets.Dataset.from_list([row | {"score": 1.5} for row in read_rows(OWN_ROWS)[:8]])
    folder = FIXTURES / "tables"
    datasets.DatasetDict(train=rows, test=rows.select([0])).save_to_disk(
        folder / "saved", num_shards={"train": 2, "test": 1}
    )
    rows.to_parquet(folder / "rows.parquet", batch_size=3)
    pyarrow.feather.write_feather(rows.data.table, folder / "rows.arrow", chunksize=5)
    rows.add_column("user_id", [7, 7, 7, 8, 9, 9, 10, 10]).to_parquet(folder / "users.parquet")
    thumbs = datasets.Dataset.from_dict({"prompt": ["Q", "Q"], "completion": ["Yes.", "No."], "label": [0, 1]})
    labelled = thumbs.cast_column("label", datasets.ClassLabel(names=["good", "bad"]))
    labelled.to_parquet(folder / "class-labels.parquet")
    labelled.save_to_disk(folder / "class-labels")
    thumbs.remove_columns("label").add_column("status", ["accepted", "rejected"]).to_parquet(folder / "status.parquet")


def record_shards() -> None:
    folder = FIXTURES / "pytorch-shards"
    folder.mkdir(exist_ok=True)
    pytorch_shards.save(pytorch_shards.every_kind, folder / "shards")
    save_file({name: tensor for name, (tensor, _) in pytorch_shards.every_kind().items()}, folder / "whole.safetensors")


def main() -> None:
    os.chdir(ROOT)
    cases = ",\n".join(json.dumps(families.record(name)) for name in families.CASES)
    (FIXTURES / "families.json").write_text(
        f'{{"prompt": {families.PROMPT}, "answers": {families.ANSWERS}, "cases": [\n{cases}]}}\n'
    )
    quantized.record(FIXTURES / "bitsandbytes.safetensors")
    record_tensor_files()
    record_dynamic_maps()
    record_tables()
    record_shards()
    if not (TINY_MODEL / "model.safetensors").exists():
        make_tiny_model()
    tokenizer = peers.load_tokenizer(TINY_MODEL)
    write_rows(FIXTURES / "token-ids.jsonl", record_tokenizers())
    write_rows(FIXTURES / "row-ids.jsonl", [peers.expected_ids(tokenizer, row) for row in read_rows(OWN_ROWS)[:8]])
    renders = [
        {
            "template": source,
            "text": tokenizer.apply_chat_template(samples.CONVERSATION, chat_template=source, tokenize=False),
        }
        for source in samples.TEMPLATES
    ]
    (FIXTURES / "renders.json").write_text(
        json.dumps({"messages": samples.CONVERSATION, "cases": renders}, indent=1) + "\n"
    )
    record_adapter()
    record_inference()
    record = {
        "versions": {module.__name__: module.__version__ for module in (trl, transformers, tokenizers)},
        "runs": [record_training(name, COMMON | settings) for name, settings in RUNS.items()],
    }
    (FIXTURES / "trl-runs.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
