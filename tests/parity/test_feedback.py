"""Thumbs, reward models, all turns and whole modules beside an adapter, against TRL, transformers and PEFT."""

import json
from pathlib import Path

import families
import peers
import peft
import product
import pytest
import torch
import transformers
import trl
from test_training import OPTIMIZERS, STEPS, compare, compare_on_own_rows

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
PAIRS = product.read_rows(product.OWN_ROWS)


def settings_for(tmp_path, rows, optimizer="sgd", **changes):
    own = {"model.path": product.TINY_MODEL, "model.tokenizer": product.TINY_MODEL}
    own["data.train"] = product.write_rows(tmp_path / "rows.jsonl", rows)
    return STEPS | OPTIMIZERS[optimizer][0] | own | changes


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("algo", ["kto", "apo_zero_unpaired"])
def test_thumbs(tmp_path, algo, optimizer):
    # The long answers get the thumbs-up, so that the mismatches gain too, and the baseline is above 0.
    labels = [index % 3 > 0 for index in range(8)]
    rows = [
        {"prompt": pair["prompt"], "completion": pair["rejected" if label else "chosen"], "label": label}
        for pair, label in zip(PAIRS, labels, strict=False)
    ]
    settings = settings_for(tmp_path, rows, optimizer) | {"objective.algo": algo, "objective.undesirable_weight": 1.5}
    # TRL takes its baseline over a micro-batch, which is the step only without accumulation.
    trainer = peers.make_trainer(settings, rows, micro_batch=4)
    compare(tmp_path, settings, trainer, OPTIMIZERS[optimizer][1])
    assert (max(line["kl"] for line in peers.step_logs(trainer)) > 0.1) == (algo == "kto")


def make_reward_model(folder, name="llama"):
    """A reward model that prefopt starts from a language model, and does not train."""
    base = peers.make_model(folder / "language", vocab_size=509, **families.SHAPE | families.CASES[name])
    settings = {"model.path": base, "model.tokenizer": product.TINY_MODEL, "data.train": product.OWN_ROWS}
    product.train(settings | {"objective.algo": "reward", "training.learning_rate": 0, "data.max_rows": 1}, folder)
    return folder / "model"


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("form", ["chat", "text", "adapter"])
def test_reward_model(tmp_path, form, optimizer):
    rows = [pair | {"margin": 0.1 * index} for index, pair in enumerate(PAIRS[:8])]
    if form == "text":
        rows = [row | {key: " " + row[key][-1]["content"] for key in ("prompt", "chosen", "rejected")} for row in rows]
    model = make_reward_model(tmp_path / "start")
    settings = settings_for(tmp_path, rows, optimizer) | {"model.path": model, "objective.algo": "reward"}
    settings |= {"objective.center_rewards": 0.05, "data.columns": {"margin": "margin"}}
    if form == "adapter":
        options = {"task_type": "SEQ_CLS", "r": 4, "target_modules": "all-linear"}
        settings["model.adapter"] = peers.make_adapter(model, tmp_path / "adapter", **options)
    trainer = peers.make_trainer(settings, rows, micro_batch=2)
    pad = json.loads((model / "config.json").read_text())["pad_token_id"]
    trainer.model.config.pad_token_id = trainer.data_collator.pad_token_id = pad
    compare(tmp_path, settings, trainer, OPTIMIZERS[optimizer][1])


@pytest.mark.parametrize("rank", [0, 4])
@pytest.mark.parametrize(
    "name", ["llama", "mistral", "qwen2", "qwen3", "smollm3", "olmo2", "olmo3", "gemma3_text", "phi3, short"]
)
def test_saved_reward_model_scores_in_transformers_as_in_prefopt(tmp_path, name, rank):
    base = peers.make_model(tmp_path / "base", vocab_size=509, **families.SHAPE | families.CASES[name])
    settings = settings_for(tmp_path, PAIRS[:8]) | {"model.path": base, "objective.algo": "reward", "lora.rank": rank}
    product.train(settings, tmp_path / "run")
    saved = tmp_path / "run" / ("adapter" if rank else "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(product.TINY_MODEL)
    if rank:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=1)
        model = peft.PeftModel.from_pretrained(model, saved)
    else:
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(saved, output_loading_info=True)
        assert not any(report.values())
    ours = [json.loads(line) for line in product.call("score", saved, settings["data.train"], "--json").splitlines()]
    for line, pair in zip(ours, PAIRS[:8], strict=True):
        texts = [pair["prompt"] + pair[side] for side in ("chosen", "rejected")]
        with torch.no_grad():
            theirs = [float(model(**tokenizer.apply_chat_template(text, return_tensors="pt")).logits) for text in texts]
        assert line["rewards"] == pytest.approx(theirs, abs=1e-4)


def test_sft_on_all_turns(tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content }}<|im_end|>{% endgeneration %}{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
        "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )
    rows = [
        {"messages": [turn for pair in PAIRS[index : 2 * index + 1] for turn in (pair["prompt"][-1], *pair["chosen"])]}
        for index in range(8)
    ]
    settings = settings_for(tmp_path, rows) | {"objective.algo": "sft", "data.train_on": "all"}
    trainer = peers.make_trainer(settings, rows, 2, assistant_only_loss=True, chat_template_path=str(template))
    compare(tmp_path, settings | {"model.chat_template": template}, trainer, 1e-3)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("modules", [["embed_tokens"], ["lm_head"], ["embed_tokens", "lm_head"]], ids="+".join)
def test_modules_to_save(tmp_path, modules, tied):
    model = peers.make_model(tmp_path / "model", vocab_size=509, tie_word_embeddings=tied)
    adapter = peers.make_adapter(model, tmp_path / "adapter", r=4, target_modules="all-linear", modules_to_save=modules)
    compare_on_own_rows(tmp_path, {"model.path": model, "model.adapter": adapter, "objective.algo": "sft"})
    product.call("export", tmp_path / "run", tmp_path / "merged", "--merge")
    ids = torch.arange(20)[None]
    merged, adapted = peers.load_model(tmp_path / "merged"), peers.load_adapted(model, tmp_path / "run" / "adapter")
    torch.testing.assert_close(merged(ids).logits, adapted(ids).logits, atol=1e-4, rtol=1e-4)


def test_adapter_with_a_tied_copy_loads(tmp_path):
    model = peers.make_model(tmp_path / "model", vocab_size=509, tie_word_embeddings=True)
    options = {"target_modules": "all-linear", "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}
    adapter = peers.make_adapter(model, tmp_path / "adapter", **options)
    product.call("export", adapter, tmp_path / "merged", "--merge")
    ids = torch.arange(20)[None]
    merged, adapted = peers.load_model(tmp_path / "merged"), peers.load_adapted(model, adapter)
    torch.testing.assert_close(merged(ids).logits, adapted(ids).logits, atol=1e-4, rtol=1e-4)


CALL = {"id": "abc123xyz", "type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
TOOL = {"name": "weather", "description": "Looks it up.", "parameters": {"type": "object", "properties": {}}}
AGENT = [
    {"role": "user", "content": "Is it cold?"},
    {"role": "assistant", "content": "Where?"},
    {"role": "user", "content": "In Norway."},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "minus three", "tool_call_id": "abc123xyz"},
    {"role": "assistant", "content": "Yes, it freezes."},
]


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_instruct_2507", "llama3_1", "olmo3_instruct"])
def test_each_turn_is_what_transformers_adds_to_its_history(tmp_path, name):
    tools = [{"type": "function", "function": TOOL}]
    settings = settings_for(tmp_path, [{"messages": AGENT, "tools": tools}])
    settings |= {"model.chat_template": TEMPLATES / f"{name}.jinja", "objective.algo": "sft", "data.train_on": "all"}
    (line,) = product.token_ids(settings | {"data.max_length": 4096})
    tokenizer = peers.load_tokenizer(product.TINY_MODEL)
    ours = []
    for part in [{"ids": line["chosen_ids"], "weights": line["chosen_weights"]}, *line["chosen_parts"]]:
        weights = part["weights"] or [1] * len(part["ids"])
        ends = [end for end in range(1, len(weights) + 1) if weights[end - 1] and not any(weights[end : end + 1])]
        ours += [tokenizer.decode(line["prompt_ids"] + part["ids"][:end]) for end in ends]
    options = {"tools": tools, "tokenize": False, "chat_template": (TEMPLATES / f"{name}.jinja").read_text()}
    assert ours == [tokenizer.apply_chat_template(AGENT[:end], **options) for end in (2, 4, 6)]
