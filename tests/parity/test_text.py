import json
import shutil
from pathlib import Path

import peers
import product
import pytest
import samples
import small_tokenizers
import trl

REAL = ["tinyllama", "mistral7b", "smollm2"]


@pytest.fixture
def real_tokenizer(request):
    name = request.param
    return (
        request.getfixturevalue("smollm2")
        if name == "smollm2"
        else request.getfixturevalue("test_data") / "tokenizers" / name
    )


def our_ids(tmp_path, tokenizer, data, **settings):
    """Row number to ids, with nothing cut. `inspect` needs no weights, so the model is a config alone."""
    config = json.loads((product.TINY_MODEL / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 50000}))
    path = data if isinstance(data, Path) else product.write_rows(tmp_path / "rows.jsonl", data)
    base = {"model.path": tmp_path, "model.tokenizer": tokenizer, "data.train": path, "data.max_length": 100000}
    return {line.pop("row"): line for line in product.token_ids(base | settings)}


def their_ids(tokenizer, rows):
    ids = {number: peers.expected_ids(tokenizer, row) for number, row in enumerate(rows, 1)}
    return {
        number: row for number, row in ids.items() if all(row.values()) and row["chosen_ids"] != row["rejected_ids"]
    }


def awkward_rows():
    texts = samples.AWKWARD_TEXTS + samples.random_texts(3000)
    return [{"prompt": text, "chosen": texts[index - 1] + ".", "rejected": " no"} for index, text in enumerate(texts)]


@pytest.mark.parametrize("real_tokenizer", REAL, indirect=True)
@pytest.mark.parametrize("name", ["hh-harmless.train.jsonl.gz", "qa-feedback.train.jsonl.gz", "pandalm.train.jsonl"])
def test_real_rows(tmp_path, test_data, real_tokenizer, name):
    path = test_data / "data" / name
    rows, settings = product.read_rows(path), {}
    if name.startswith("hh"):
        rows = [peers.split_transcript(row) for row in rows]
    if name.startswith("pandalm"):
        rows = [{"prompt": row["question"], "chosen": row["better"], "rejected": row["worse"]} for row in rows]
        settings = {"data.columns": ["question", "better", "worse"]}
    ours = our_ids(tmp_path, real_tokenizer, path, **settings)
    assert len(ours) > 0.95 * len(rows)
    assert ours == their_ids(peers.load_tokenizer(real_tokenizer), rows)


@pytest.mark.parametrize("real_tokenizer", REAL, indirect=True)
def test_awkward_text(tmp_path, real_tokenizer):
    tokenizer = peers.load_tokenizer(real_tokenizer)
    # The library doubles a BOS that the text already has, and prefopt does not.
    rows = [row for row in awkward_rows() if not (row["prompt"] + row["chosen"]).startswith("<s>")]
    assert our_ids(tmp_path, real_tokenizer, rows) == their_ids(tokenizer, rows)


@pytest.mark.parametrize("style", small_tokenizers.STYLES)
def test_each_style_of_tokenizer(tmp_path, style):
    small_tokenizers.make_tokenizer(style, tmp_path / style)
    rows = [row for row in awkward_rows() if not (row["prompt"] + row["chosen"]).startswith("<s>")]
    assert our_ids(tmp_path, tmp_path / style, rows) == their_ids(peers.load_tokenizer(tmp_path / style), rows)


@pytest.mark.parametrize("name", ["hh-harmless.train.jsonl.gz", "qa-feedback.train.jsonl.gz"])
def test_sentencepiece_model_agrees_with_the_json(tmp_path, test_data, name):
    source = test_data / "tokenizers" / "mistral7b"
    alone = tmp_path / "alone"
    alone.mkdir()
    for file in ("tokenizer.model", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(source / file, alone / file)
    path = test_data / "data" / name
    assert our_ids(tmp_path, alone, path) == our_ids(tmp_path, source, path)


def conversations():
    def row(prompt, **extra):
        answers = {
            side: [{"role": "assistant", "content": text}] for side, text in (("chosen", "Yes."), ("rejected", " No\n"))
        }
        return {"prompt": prompt, **answers, **extra}

    parameters = {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "Où"}},
        "required": ["city"],
    }
    tools = [
        {"type": "function", "function": {"name": "weather", "description": "Tells it.", "parameters": parameters}}
    ]
    plain = [{"role": role, "content": f"Turn {i}: é"} for i, role in enumerate(["user", "assistant", "user"])]
    return [row(plain[:1]), row(plain), row(samples.CONVERSATION[:2]), row(plain, tools=tools)]


TEMPLATES = sorted(
    path
    for pattern in (
        "llama3*",
        "smollm*",
        "qwen2.jinja",
        "qwen2_5.jinja",
        "qwen3.jinja",
        "phi3*",
        "olmo3*",
        "gemma3.jinja",
    )
    for path in (Path(trl.__file__).parent / "chat_templates").glob(pattern)
)


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_real_templates(tmp_path, template):
    tokenizer = peers.load_tokenizer(product.TINY_MODEL)
    tokenizer.pad_token = None
    tokenizer.chat_template = template.read_text()
    ours = our_ids(tmp_path, product.TINY_MODEL, conversations(), **{"model.chat_template": template})
    assert ours == their_ids(tokenizer, conversations())


def test_mistral_keeps_the_system_message_in_the_prompt(tmp_path, test_data):
    folder = test_data / "tokenizers" / "mistral7b"
    tokenizer = peers.load_tokenizer(folder)
    row = conversations()[2]
    ours = our_ids(tmp_path, folder, [row])[1]
    assert ours["prompt_ids"] == tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]
    assert "Be brief." in tokenizer.decode(ours["prompt_ids"])
    assert tokenizer.decode(ours["chosen_ids"]).strip() == "Yes.</s>"
