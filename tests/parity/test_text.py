import importlib.metadata
import json
import re
import shutil
import unicodedata
from pathlib import Path

import jinja2
import peers
import product
import pytest
import samples
import small_tokenizers
import transformers
import trl

REAL = ["tinyllama", "mistral7b", "smollm2", "smollm3", "olmo2", "granite-moe", "granite4"]


@pytest.fixture
def real_tokenizer(request):
    name = request.param
    return (
        request.getfixturevalue("test_data") / "tokenizers" / name
        if name in REAL[:2]
        else request.getfixturevalue("hub_model")(name)
    )


def our_ids(tmp_path, tokenizer, data, **settings):
    """Row number to ids, with nothing cut. `inspect` needs no weights, so the model is a config alone."""
    config = json.loads((product.TINY_MODEL / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 200000}))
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


def real_text_rows():
    chinese = importlib.metadata.metadata("pypinyin").get_payload()
    assert len(re.findall("[\u4e00-\u9fff]", chinese)) > 1000
    code = "".join(path.read_text() for path in sorted(Path(json.__file__).parent.glob("*.py")))
    emoji = "".join(chr(code) for code in range(0x1F300, 0x1FB00) if unicodedata.category(chr(code)) != "Cn")
    text = chinese + code + emoji
    return [
        {"prompt": text[at : at + 200], "chosen": text[at + 200 : at + 400], "rejected": "?"}
        for at in range(0, len(text) - 400, 300)
    ]


@pytest.mark.parametrize("real_tokenizer", REAL, indirect=True)
def test_chinese_code_and_emoji(tmp_path, real_tokenizer):
    rows = real_text_rows()
    assert our_ids(tmp_path, real_tokenizer, rows) == their_ids(peers.load_tokenizer(real_tokenizer), rows)


@pytest.mark.parametrize("style", small_tokenizers.STYLES)
def test_each_style_of_tokenizer(tmp_path, style):
    small_tokenizers.make_tokenizer(style, tmp_path / style)
    rows = [row for row in awkward_rows() + real_text_rows() if not (row["prompt"] + row["chosen"]).startswith("<s>")]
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
    call = {
        "type": "function",
        "id": "abc123XYZ",
        "function": {"name": "weather", "arguments": {"city": "Où", "n": [1]}},
    }
    used = [
        plain[0],
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "weather", "tool_call_id": "abc123XYZ", "content": '{"sky": "clear"}'},
    ]
    reasoned = [plain[0], {"role": "assistant", "reasoning_content": "hm\n", "content": "So."}, plain[2]]
    thinking = {"chosen": [samples.CONVERSATION[2]]}
    return [
        row(plain[:1]),
        row(plain),
        row(samples.CONVERSATION[:2]),
        row(samples.CONVERSATION),
        row(reasoned),
        row(plain, tools=tools),
        row(samples.CONVERSATION[:2], tools=tools),
        row([*used, *plain[1:]], tools=tools),
        row(used, tools=tools),
        row(plain[:1], tools=tools) | {"chosen": used[1:2]},
        row(plain[:1]) | thinking,
        row(plain[:1], chat_template_kwargs={"enable_thinking": False}),
        row(plain[:1], chat_template_kwargs={"enable_thinking": True}) | thinking,
    ]


FAMILIES = re.compile(r"qwen3_vl|(llama3|mistral|qwen[23]|smollm|olmo|gemma[34]|phi[34])(?!.*_vl)")
TEMPLATES = sorted(
    path for path in (Path(trl.__file__).parent / "chat_templates").iterdir() if FAMILIES.match(path.name)
)


def assert_renders_alike(tmp_path, template):
    """The tiny model's tokenizer is byte-level, so equal ids are equal bytes."""
    tokenizer = peers.load_tokenizer(product.TINY_MODEL)
    tokenizer.pad_token = None
    tokenizer.chat_template = template.read_text()
    rows = conversations()
    settings = {"model.chat_template": template, "data.on_bad_row": "skip"}
    tools = next(row["tools"] for row in rows if row.get("tools"))
    question = [{"role": "user", "content": "Hi"}]
    if tokenizer.apply_chat_template(question, tools=tools) == tokenizer.apply_chat_template(question):
        settings["data.ignore_columns"] = ["tools"]  # transformers drops them silently, and prefopt only when told to.
    ours = our_ids(tmp_path, product.TINY_MODEL, rows, **settings)
    for number, row in enumerate(rows, 1):
        try:
            theirs = peers.expected_ids(tokenizer, row)
        except (jinja2.TemplateError, TypeError):
            assert number not in ours, "transformers refuses this row"
            continue
        if number in ours and ours[number] == theirs:
            continue
        options = {"tokenize": False, "tools": row.get("tools"), **row.get("chat_template_kwargs", {})}
        prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True, **options)
        last_turn = row["prompt"][-1]["content"]
        if last_turn not in prompt:
            assert number not in ours, "the template drops this row's last turn"
            continue
        calls = [call for turn in row["prompt"] + row["chosen"] for call in turn.get("tool_calls", ())]
        renamed = json.loads(
            json.dumps(row["prompt"] + row["chosen"]).replace('"weather", "arguments"', '"renamed", "arguments"')
        )
        if calls and "renamed" not in tokenizer.apply_chat_template(renamed, **options):
            assert number not in ours, "the template drops this row's tool call"
            continue
        # The template renders the history anew once an answer follows, so the generation render's is kept.
        for side in ("chosen", "rejected"):
            whole = tokenizer.apply_chat_template(row["prompt"] + row[side], **options)
            expected = prompt.rpartition(last_turn)[0] + last_turn + whole.rpartition(last_turn)[2]
            assert tokenizer.decode(ours[number]["prompt_ids"] + ours[number][f"{side}_ids"]) == expected


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_real_templates(tmp_path, template):
    assert_renders_alike(tmp_path, template)


@pytest.mark.parametrize("real_tokenizer", REAL, indirect=True)
def test_models_own_templates(tmp_path, real_tokenizer):
    (tmp_path / "own.jinja").write_text(peers.load_tokenizer(real_tokenizer).chat_template)
    assert_renders_alike(tmp_path, tmp_path / "own.jinja")


def test_mistral_keeps_the_system_message_in_the_prompt(tmp_path, test_data):
    folder = test_data / "tokenizers" / "mistral7b"
    tokenizer = peers.load_tokenizer(folder)
    row = conversations()[2]
    ours = our_ids(tmp_path, folder, [row])[1]
    assert ours["prompt_ids"] == tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]
    assert "Be brief." in tokenizer.decode(ours["prompt_ids"])
    assert tokenizer.decode(ours["chosen_ids"]).strip() == "Yes.</s>"


def served_tokenizer(tmp_path, tokenizer, path):
    """Trains a step, and returns the saved model's AutoTokenizer."""
    config = json.loads((product.TINY_MODEL / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 200000}))
    settings = {"model.path": tmp_path, "model.random_weights": True, "model.tokenizer": tokenizer, "data.train": path}
    product.train(settings | {"data.max_rows": 1, "data.max_length": 512}, tmp_path / "run")
    return transformers.AutoTokenizer.from_pretrained(tmp_path / "run" / "model")


@pytest.mark.parametrize("real_tokenizer", REAL, indirect=True)
def test_a_saved_model_is_served_with_the_ids_of_its_training(tmp_path, real_tokenizer):
    served = served_tokenizer(tmp_path, real_tokenizer, product.OWN_ROWS)
    rows = product.read_rows(product.OWN_ROWS) + [row for row in real_text_rows() if "<s>" not in json.dumps(row)]
    assert our_ids(tmp_path, real_tokenizer, rows) == their_ids(served, rows)
    assert set(served("Hello")) == {"input_ids", "attention_mask"}


@pytest.mark.parametrize("file", ["tokenizer_config.json", "added_tokens.json"])
def test_tokens_that_are_not_in_tokenizer_json(tmp_path, file):
    folder = Path(shutil.copytree(product.TINY_MODEL, tmp_path / "tokenizer"))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config |= {"pad_token": "<pad>", "additional_special_tokens": ["<tool>", "the"]}
    if file == "added_tokens.json":
        (folder / file).write_text(json.dumps({"</think>": 507, "<think>": 500}))
    else:
        config["added_tokens_decoder"] = {"507": {"content": "</think>", "lstrip": True}, "500": {"content": "<think>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    rows = [{"prompt": "a<think>in the  </think> b", "chosen": "<pad> <tool>", "rejected": "bathe"}]
    expected = their_ids(transformers.AutoTokenizer.from_pretrained(folder), rows)
    assert our_ids(tmp_path, folder, rows) == expected
    assert their_ids(served_tokenizer(tmp_path, folder, product.OWN_ROWS), rows) == expected
