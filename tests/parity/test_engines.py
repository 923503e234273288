"""Each exported family in Ollama, and templates with tools and thinking in both Ollama and llama.cpp."""

import itertools
import json
import urllib.error

import families
import peers
import product
import pytest
import torch
from exported import EXPORTED, export, give_template, make_model
from servers import ask, create_in_ollama, llama_server, needs_ollama, ollama_server

pytestmark = needs_ollama


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as url:
        yield url


@pytest.mark.parametrize("name", EXPORTED)
def test_each_family_has_the_log_probs_of_transformers(ollama, tmp_path, name):
    # Ollama knows only Gemma 3's own pattern of windows.
    changes = {"sliding_window_pattern": 6, "num_hidden_layers": 6} if name.startswith("gemma3") else {}
    if name.startswith("gemma4"):
        changes = {"initializer_range": 0.03}  # Its scores are not scaled, which magnifies their rounding.
    folder = make_model(tmp_path / "model", name, **changes)
    export(folder, tmp_path, "f32")
    create_in_ollama(ollama, tmp_path)
    if name.startswith(("gemma", "gpt_oss")):
        # In Ollama's own engine, a window holds one token more than it should.
        folder = make_model(tmp_path / "wider", name, sliding_window=families.WINDOW["sliding_window"] + 1, **changes)
    model, tokenizer = peers.load_model(folder), peers.load_tokenizer(folder)
    asked = {"model": "tuned", "raw": True, "stream": False, "logprobs": True, "top_logprobs": 10}
    asked["options"] = {"num_predict": 1, "temperature": 0, "num_ctx": 256}
    compared = 0
    for last in "abcdefghijklmnop":
        # Ollama splits text as the family's own tokenizer does. Single letters leave it no choice.
        prompt = "".join(f"<|im_start|>{letter}" for letter in f"thequickbrownfoxjump{last}")
        reply, ids = ask(f"{ollama}/api/generate", asked | {"prompt": prompt}), tokenizer.encode(prompt)
        assert reply["prompt_eval_count"] == len(ids)
        if "logprobs" not in reply:  # The token was a stop, or a part of a character.
            continue
        with torch.no_grad():
            expected = model(torch.tensor([ids])).logits[0, -1].log_softmax(0).topk(10).values.tolist()
        # Ollama keeps keys and values in float16.
        assert [each["logprob"] for each in reply["logprobs"][0]["top_logprobs"]] == pytest.approx(expected, abs=1e-2)
        compared += 1
    assert compared > 0


def tool(name, description, **properties):
    """Ollama sorts the properties, so they are in that order."""
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [
    tool("add", 'Adds <a> & "b", in ℕ: \\u003c.', a={"type": "integer"}, b={"type": "integer", "description": "Or 0."}),
    tool(
        "say",
        "Says.",
        text={"type": "string", "enum": ["x", "y"]},
        to={"type": "array", "items": {"type": "string"}},
    ),
]


def user(text):
    return {"role": "user", "content": text}


def calling(*calls, **more):
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    listed = [{"id": "call00000", "type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": "", "tool_calls": listed} | more


def result(text):
    return {"role": "tool", "content": text, "tool_call_id": "call00000"}


def for_transformers(messages):
    return [each | ({"reasoning_content": each["thinking"]} if "thinking" in each else {}) for each in messages]


ANSWER = {"role": "assistant", "content": "It is 3."}
EXCHANGE = [user("Add."), calling(("add", {"a": 1, "b": 2}), thinking="Hm."), result('3, "so" <b>')]
TWO_CALLS = [user("Go."), calling(("say", {"text": "x, y", "to": ["a", "b"]}), ("add", {"a": 4})), result("x")]
CHATML = (["<|im_end|>"], ["<tool_call>", "</tool_call>", "<think>", "</think>"])
HARMONY = ["<|return|>", "<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|call|>", "<|constrain|>"]
MISTRAL = ["</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]", "[AVAILABLE_TOOLS]", "[TOOL_RESULTS]"]
# A template, with a family that has it, its way of splitting text and its tokens.
SERVED = {
    "qwen2_5": ("qwen2, window off", "qwen2", *CHATML),
    "qwen3": ("qwen3", "qwen2", *CHATML),
    "qwen3_instruct_2507": ("qwen3_moe", "qwen2", *CHATML),
    "qwen3_thinking_2507": ("qwen3", "qwen2", *CHATML),
    "qwen3_5_think": ("qwen3_5_text", "qwen35", *CHATML),
    "qwen3_5_nothink": ("qwen3_5_text", "qwen35", *CHATML),
    "qwen3_6": ("qwen3_5_moe_text", "qwen35", *CHATML),
    "gptoss": ("gpt_oss", "gpt-4o", HARMONY, []),
    "mistral_medium_3_5": ("ministral3, as published", "tekken", MISTRAL, []),
    **{name: ("gemma4_text", "qwen2", ["<turn|>"], []) for name in ("gemma4", "gemma4_v5")},
}
THINKING = ("qwen3", "qwen3_thinking_2507", "qwen3_5_think", "qwen3_6", "gptoss")


def served_model(folder, template):
    family, *tokens = SERVED[template]
    window = {"sliding_window": 512, "vocab_size_per_layer_input": 528} if family.startswith(("gpt", "gemma")) else {}
    make_model(folder, family, vocab_size=528, max_position_embeddings=4096, initializer_range=0.05, **window)
    give_template(folder, template, *tokens)
    if template == "gptoss":
        stops = peers.load_tokenizer(folder).convert_tokens_to_ids(["<|return|>", "<|call|>"])
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    return folder


def with_ids(chat):
    """Gemma 4's template finds the function of a result by the id of its call."""
    calls, results = itertools.count(), itertools.count()
    for message in chat:
        if "tool_calls" in message:
            message["tool_calls"] = [call | {"id": f"c{next(calls)}"} for call in message["tool_calls"]]
        if message["role"] == "tool":
            message["tool_call_id"] = f"c{next(results)}"
    return chat


def rendered(url, messages, **more):
    asked = {"model": "tuned", "messages": messages, "stream": False, "_debug_render_only": True}
    return ask(f"{url}/api/chat", asked | more)["_debug_info"]["rendered_template"]


@pytest.mark.parametrize("template", SERVED)
def test_ollama_prints_tools_and_thinking_as_transformers_does(ollama, tmp_path, template):
    folder = served_model(tmp_path / "model", template)
    export(folder, tmp_path, "f32")
    create_in_ollama(ollama, tmp_path)
    tokenizer = peers.load_tokenizer(folder)
    chats = [EXCHANGE[:1], EXCHANGE, [*EXCHANGE, ANSWER | {"thinking": "So."}, *TWO_CALLS, result("4")]]
    if "gemma" in template:  # Ollama's own renderer drops the thinking before a call.
        chats = [with_ids([{key: each[key] for key in each.keys() - {"thinking"}} for each in chat]) for chat in chats]
    for messages in chats + [[{"role": "system", "content": "Be brief."}, *chat] for chat in chats]:
        for tools in (TOOLS, None):
            for switch in ({}, {"think": False}):
                variables = {"enable_thinking": False} if switch else {}
                theirs = tokenizer.apply_chat_template(
                    for_transformers(messages), tools=tools, add_generation_prompt=True, tokenize=False, **variables
                )
                assert rendered(ollama, messages, tools=tools, **switch).replace("<bos>", "<s>") == theirs


@pytest.mark.parametrize("template", [name for name in SERVED if "gemma" not in name])
def test_both_engines_parse_the_thinking_and_the_call_of_a_trained_model(ollama, tmp_path, template):
    """A tiny model learns one turn with a call by heart, and one answer."""
    folder = served_model(tmp_path / "model", template)
    thought = {"thinking": "Hm."} if template in THINKING else {}
    exchange = [user("Add."), calling(("add", {"a": 1, "b": 2}), **thought), result("3")]
    rows = [{"messages": [*exchange, ANSWER | thought][:count], "tools": TOOLS[:1]} for count in (2, 4)]
    settings = {"model.path": folder, "data.train": product.write_rows(tmp_path / "rows.jsonl", rows)}
    settings |= {"data.as_chat": "auto", "data.max_length": 4096, "data.special_tokens": "auto"}
    product.train(settings | {"training.max_steps": 150, "training.learning_rate": 5e-3}, tmp_path / "run")
    file = export(tmp_path / "run", tmp_path, "f32")

    create_in_ollama(ollama, tmp_path)
    asked = {"model": "tuned", "stream": False, "tools": TOOLS[:1], "options": {"temperature": 0, "num_predict": 150}}
    call, answer = (ask(f"{ollama}/api/chat", asked | {"messages": exchange[:count]})["message"] for count in (1, 3))
    assert [(each["function"]["name"], each["function"]["arguments"]) for each in call["tool_calls"]] == [
        ("add", {"a": 1, "b": 2})
    ]
    assert (answer["content"], answer.get("thinking", "").strip()) == (ANSWER["content"], thought.get("thinking", ""))

    if template.startswith("mistral"):
        pytest.skip("Ollama passed. llama.cpp 8646 cannot run this template's macros")
    with llama_server(file, 4096) as url:
        asked = {"tools": TOOLS[:1], "temperature": 0, "max_tokens": 150}
        call, answer = (
            ask(f"{url}/v1/chat/completions", asked | {"messages": for_transformers(exchange[:count])})["choices"][0]
            for count in (1, 3)
        )
    function = call["message"]["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"])) == ("add", {"a": 1, "b": 2})
    assert answer["message"]["content"] == ANSWER["content"]
    assert answer["message"].get("reasoning_content", "").strip() == thought.get("thinking", "")


@pytest.mark.parametrize("template", ["llama3_1", "lfm2", "olmo3_instruct"])
def test_ollama_refuses_the_tools_that_it_would_print_otherwise(ollama, tmp_path, template):
    folder = make_model(tmp_path / "model", "llama", vocab_size=528)
    give_template(folder, template, "qwen2", ["<|im_end|>"], [])
    export(folder, tmp_path, "f32")
    create_in_ollama(ollama, tmp_path)
    chat = [user("Hi."), ANSWER, user("And?")]
    tokenizer = peers.load_tokenizer(folder)
    assert rendered(ollama, chat) == tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    with pytest.raises(urllib.error.HTTPError, match="400"):
        rendered(ollama, chat, tools=TOOLS)


def test_ollama_splits_combining_marks_for_qwen3_5_as_qwen2_does(ollama, tmp_path, hub_model):
    source = hub_model("smollm3")
    folder = make_model(tmp_path / "model", "qwen3_5_text", source, vocab_size=128256)
    counts = {}
    for pattern in ("qwen2", "qwen35"):
        give_template(folder, "qwen3_5_think", pattern, ["<|im_end|>"], [])
        counts[pattern] = [len(peers.load_tokenizer(folder).encode(text)) for text in MARKED]
    export(folder, tmp_path, "q8_0")
    create_in_ollama(ollama, tmp_path)
    asked = {"model": "tuned", "raw": True, "stream": False, "options": {"num_predict": 1}}
    seen = [ask(f"{ollama}/api/generate", asked | {"prompt": text})["prompt_eval_count"] for text in MARKED]
    print(counts, seen)
    assert seen == counts["qwen2"]
    assert seen[0] == counts["qwen35"][0]
    assert seen != counts["qwen35"]


MARKED = ["It's 2027, and the café is open.", "สวัสดีครับ วันนี้อากาศดีมาก", "नमस्ते, आप कैसे हैं?"]
