"""GGUF files in the real llama.cpp, and in Ollama if it is on the PATH, against transformers."""

import json
import re
import shutil
import subprocess

import families
import gguf
import peers
import product
import pytest
import samples
import torch
from exported import EXPORTED, PATTERNS, export, make_model
from servers import LLAMA_CPP, ask, create_in_ollama, llama_server, needs_ollama, ollama_server

TEXT = "\n".join(messages[0]["content"] for row in product.read_rows(product.OWN_ROWS) for messages in row.values())
QUESTIONS = ["What is the capital of France?", "Why is the sky blue?", "Write a haiku about autumn."]


def perplexity(file, text, context, chunks):
    (file.parent / "text.txt").write_text(text)
    flags = ["-m", file, "-f", file.parent / "text.txt", "-c", context, "-b", context, "--chunks", chunks]
    done = subprocess.run(list(map(str, [LLAMA_CPP / "llama-perplexity", *flags])), capture_output=True, check=True)
    return float(re.search(rb"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)[1])


def assert_decodes_alike(url, model, prompt, most, banned=()):
    """Equal greedy tokens, up to the end of the answer, and their log-probs. Returns the text."""
    request = {"prompt": prompt, "n_predict": most, "temperature": 0, "n_probs": 1, "return_tokens": True}
    reply = ask(f"{url}/completion", request | {"cache_prompt": False, "logit_bias": [[id, False] for id in banned]})
    tokens = torch.tensor(prompt + reply["tokens"])
    with torch.no_grad():
        logps = model(tokens[None]).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    logps[:, list(banned)] = -torch.inf
    assert reply["tokens"] == logps.argmax(-1).tolist()
    # llama.cpp takes GELU from a table in float16.
    first = reply["completion_probabilities"][0]
    assert first["logprob"] == pytest.approx(float(logps[0, first["id"]]), abs=2e-3)
    return reply


def parts_of_characters():
    """The server refuses to return text that is not UTF-8, which a random model writes."""
    tokenizer = peers.load_tokenizer(product.TINY_MODEL)
    return [id for id in range(len(tokenizer)) if "\ufffd" in tokenizer.decode([id])]


@pytest.mark.parametrize("name", EXPORTED)
def test_each_family(tmp_path, name):
    folder = make_model(tmp_path / "model", name)
    exact = export(folder, tmp_path, "f32")
    with llama_server(exact) as url:
        for prompt in (families.LONG[:40], families.PROMPT + families.ANSWERS[0]):
            assert_decodes_alike(url, peers.load_model(folder), prompt, 24, parts_of_characters())
    whole = perplexity(exact, TEXT, 64, 8)
    for kind in ("q8_0", "f16", "bf16"):
        assert perplexity(export(folder, tmp_path, kind), TEXT, 64, 8) == pytest.approx(whole, rel=0.01)


def tensors_in(file):
    return {each.name: (each.tensor_type, each.data.tobytes()) for each in gguf.GGUFReader(file).tensors}


def assert_as_llama_quantize(folder, scratch, *more):
    exact = export(folder, scratch, "f32")
    for kind in ("q4_k_m", "q5_k_m", "q6_k", *more):
        theirs = scratch / "theirs.gguf"
        subprocess.run([LLAMA_CPP / "llama-quantize", exact, theirs, kind], capture_output=True, check=True)
        ours, expected = tensors_in(export(folder, scratch, kind)), tensors_in(theirs)
        assert {name: each[0] for name, each in ours.items()} == {name: each[0] for name, each in expected.items()}
        assert [name for name in ours if ours[name] != expected[name]] == []


@pytest.mark.parametrize("name", EXPORTED)
def test_the_tensors_are_those_of_llama_quantize(tmp_path, name):
    # Rows of 256 values take the K types, and those of 96 their fallbacks.
    deep = {"num_hidden_layers": 17} if name in ("llama", "mixtral", "qwen3_moe") else {}
    shapes = {"hidden_size": 256} | deep | ({"intermediate_size": 256} if deep else {})
    if name.startswith("phi3"):
        shapes["rope_scaling"] = None
    if name.startswith("gemma4") and "experts" not in name and "unified" not in name:
        shapes["hidden_size_per_layer_input"] = 32
    assert_as_llama_quantize(make_model(tmp_path / "model", name, **shapes), tmp_path)


def test_a_model_of_80_layers_gets_the_types_of_a_70b(tmp_path):
    assert_as_llama_quantize(make_model(tmp_path / "model", "llama", hidden_size=256, num_hidden_layers=80), tmp_path)


@pytest.mark.parametrize("name", EXPORTED)
def test_prefopt_runs_the_file(tmp_path, name):
    folder = make_model(tmp_path / "model", name)
    flags = ["--raw", "--prompt", QUESTIONS[0], "--max-tokens", "12", "--json"]
    ours = json.loads(product.call("generate", export(folder, tmp_path, "f32"), *flags))["token_ids"]
    assert ours == peers.greedy_ids(peers.load_model(folder), peers.load_tokenizer(folder).encode(QUESTIONS[0]), 12)


def test_an_adapter_is_merged(tmp_path):
    base = make_model(tmp_path / "model", "qwen2, window off")
    adapter = peers.make_adapter(base, tmp_path / "adapter", modules_to_save=["lm_head"])
    with llama_server(export(adapter, tmp_path, "f32")) as url:
        assert_decodes_alike(url, peers.load_adapted(base, adapter), families.PROMPT, 24, parts_of_characters())


TOKENIZERS = ["smollm2", "smollm3", "olmo2", "granite-moe", "granite4", "tinyllama", "mistral7b", "gemma", *PATTERNS]


@pytest.fixture(params=TOKENIZERS)
def with_tokenizer(request, tmp_path, hub_model):
    name = request.param
    if name in ("tinyllama", "mistral7b", "gemma"):
        source = request.getfixturevalue("test_data") / "tokenizers" / name.replace("gemma", "tinyllama")
    else:
        source = hub_model("smollm3" if name in PATTERNS else name)
    folder = make_model(tmp_path / "model", "qwen2, window off", source, vocab_size=len(peers.load_tokenizer(source)))
    spec = json.loads((folder / "tokenizer.json").read_text())
    if name in PATTERNS:
        spec["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = PATTERNS[name]
        spec["model"]["ignore_merges"] = name == "tekken"
    if name == "gemma":
        spec["normalizer"] = spec["normalizer"]["normalizers"][1]
        spec["pre_tokenizer"] = {
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        }
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    return folder


def conversations():
    turns = [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 3, TEXT.split("\n")[:5], strict=False)
    ]
    return [
        start + turns[:count] for start in ([], [{"role": "system", "content": "Be brief."}]) for count in (1, 3, 5)
    ]


def test_each_tokenizer(with_tokenizer, tmp_path, test_data):
    tokenizer = peers.load_tokenizer(with_tokenizer)
    rows = product.read_rows(test_data / "data" / "hh-harmless.eval.jsonl.gz")[:100]
    chats = [[{"role": "user", "content": text}] for text in samples.AWKWARD_TEXTS + [row["chosen"] for row in rows]]
    with llama_server(export(with_tokenizer, tmp_path, "q8_0")) as url:
        differing = []
        for messages in conversations() + chats:
            text = ask(f"{url}/apply-template", {"messages": messages})["prompt"]
            ours = ask(f"{url}/tokenize", {"content": text, "add_special": True})["tokens"]
            if ours != tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]:
                differing.append(messages[-1]["content"])
    assert differing == []


@needs_ollama
def test_ollama_prints_the_trained_template(request, with_tokenizer, tmp_path):
    if request.node.callspec.id == "qwen35":
        pytest.skip("Ollama 0.24 does not know this way of splitting; test_engines.py shows the difference")
    tokenizer = peers.load_tokenizer(with_tokenizer)
    export(with_tokenizer, tmp_path, "q8_0")
    with ollama_server(tmp_path / "ollama") as url:
        create_in_ollama(url, tmp_path)
        for messages in conversations():
            asked = {"model": "tuned", "messages": messages, "stream": False, "options": {"num_predict": 1}}
            text = ask(f"{url}/api/chat", asked | {"_debug_render_only": True})["_debug_info"]["rendered_template"]
            theirs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            assert theirs in (text, f"{tokenizer.bos_token}{text}")
            assert ask(f"{url}/api/chat", asked)["prompt_eval_count"] == len(
                tokenizer.encode(theirs, add_special_tokens=False)
            )


@pytest.mark.parametrize("name", ["smollm2", "granite4", "granite-moe"])
def test_real_models(request, tmp_path, hub_model, name):
    if name != "smollm2" and not request.config.getoption("--large"):
        pytest.skip("needs --large")
    folder = hub_model(name, weights=True)
    model, tokenizer = peers.load_model(folder), peers.load_tokenizer(folder)
    exact, answers = export(folder, tmp_path, "f32"), []
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    with llama_server(exact) as url:
        for messages in chats:
            prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
            answers.append(assert_decodes_alike(url, model, prompt, 32))
        brief = [{"role": "user", "content": "Say only the word yes."}]
        reply = ask(f"{url}/v1/chat/completions", {"messages": brief, "temperature": 0, "max_tokens": 150})
        assert reply["choices"][0]["finish_reason"] == "stop"
    del model
    if shutil.which("ollama"):
        with ollama_server(tmp_path / "ollama") as url:
            create_in_ollama(url, tmp_path)
            asked = {"model": "tuned", "messages": chats[0], "stream": False, "options": {"temperature": 0}}
            asked["options"]["num_predict"] = 32
            assert ask(f"{url}/api/chat", asked)["message"]["content"] == answers[0]["content"]
    (tmp_path / "types").mkdir()
    assert_as_llama_quantize(folder, tmp_path / "types", "q8_0")
    whole, rounded = (perplexity(file, TEXT, 256, 4) for file in (exact, export(folder, tmp_path, "q8_0")))
    print(f"{name}: perplexity {whole} in f32 and {rounded} in q8_0; {[each['content'] for each in answers]}")
    assert rounded == pytest.approx(whole, rel=0.01)
