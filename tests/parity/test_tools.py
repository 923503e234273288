"""Tools against a server of the official MCP SDK, and their tokens against real chat templates in transformers."""

import json
import shutil
import sys
from pathlib import Path

import peers
import product
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import trl

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
SERVER = """
import os, time
from mcp.server import MCPServer
server = MCPServer("test", log_level="CRITICAL")

@server.tool()
def act(word: str, times: int) -> str:
    "Acts."
    print("a print of the tool's own")
    if word == "fail": raise ValueError(word)
    if word == "hang": time.sleep(600)
    if word == "die": os._exit(3)
    return word * times

server.run()
"""
TOOL = {
    "type": "function",
    "function": {
        "name": "act",
        "description": "Acts.",
        "parameters": {
            "properties": {"word": {"type": "string"}, "times": {"type": "integer"}},
            "required": ["word", "times"],
            "type": "object",
        },
    },
}
QUESTION = [{"role": "user", "content": "Go."}]


def exchange(word, times, result):
    call = {
        "id": "call00000",
        "type": "function",
        "function": {"name": "act", "arguments": {"word": word, "times": times}},
    }
    answer = {"role": "tool", "tool_call_id": "call00000", "name": "act", "content": result}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, answer]


def model_with_template(folder, template, ending):
    """The tiny model, whose EOS is spelled as the template ends a turn."""
    shutil.copytree(product.TINY_MODEL, folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = (folder / name).read_text().replace("<|im_end|>", ending)
        # gpt-oss ends a reply with another token than a call.
        (folder / name).write_text(text.replace("</s>", "<|return|>") if template == "gptoss" else text)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config | {"eos_token": ending, "bos_token": "<|im_start|>"})
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 4096}))
    shutil.copy(TEMPLATES / f"{template}.jinja", folder / "chat_template.jinja")
    return folder


def settings_for(tmp_path, model):
    (tmp_path / "server.py").write_text(SERVER)
    return {
        "model.path": model,
        "data.train": product.write_rows(tmp_path / "prompts.jsonl", [{"prompt": QUESTION}]),
        "data.max_length": 4096,
        "objective.algo": "grpo",
        "online.judge": {"check": "json"},
        "online.tools": {"command": [sys.executable, tmp_path / "server.py"], "timeout_seconds": 2},
        "online.samples": 2,
        "online.temperature": 0.01,
        "online.max_turns": 2,
        "online.patience": None,
        "training.max_steps": 1,
    }


def sample_episode(tmp_path, template, ending, word, times):
    """Has the tiny model learn one call by heart, in the template's own form, and then samples it with the server."""
    model = model_with_template(tmp_path / "model", template, ending)
    tokenizer = peers.load_tokenizer(model)
    prompt = product.token_ids(settings_for(tmp_path, model))[0]["prompt_ids"]
    start = tokenizer.apply_chat_template(QUESTION, tools=[TOOL], tokenize=False, add_generation_prompt=True)
    assert tokenizer.decode(prompt) == start
    turn = tokenizer.apply_chat_template(QUESTION + exchange(word, times, "")[:1], tools=[TOOL], tokenize=False)
    call = turn.removeprefix(start).rpartition(ending)[0] + ending
    row = {"prompt_ids": prompt, "chosen_ids": tokenizer.encode(call, add_special_tokens=False), "rejected_ids": []}
    rows = product.write_rows(tmp_path / "call.jsonl", [row])
    tuning = {"model.path": model, "data.train": rows, "objective.algo": "sft", "data.max_length": 4096}
    product.train(tuning | {"training.max_steps": 200, "training.learning_rate": 0.01}, tmp_path / "tuned")
    product.train(settings_for(tmp_path, tmp_path / "tuned" / "model"), tmp_path / "run")
    episode = product.read_rows(tmp_path / "run" / "rollouts.jsonl")[0]
    given = [token for token, scored in zip(episode["answer_ids"], episode["scored"], strict=True) if not scored]
    return tokenizer, call, tokenizer.decode(given)


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        ("qwen2_5", "<|im_end|>"),
        ("qwen3", "<|im_end|>"),
        ("qwen3_5_think", "<|im_end|>"),
        ("qwen3_6", "<|im_end|>"),
        ("llama3_1", "<|eot_id|>"),
        ("mistral_large_4", "</s>"),
        ("mistral_medium_3_5", "</s>"),
        ("gptoss", "<|call|>"),
    ],
)
def test_a_call_is_run_and_its_result_is_rendered_as_in_transformers(tmp_path, template, ending):
    tokenizer, call, given = sample_episode(tmp_path, template, ending, "12", 3)
    messages = QUESTION + exchange("12", 3, "121212")
    whole = tokenizer.apply_chat_template(messages, tools=[TOOL], tokenize=False, add_generation_prompt=True)
    assert "121212" in given
    assert whole.endswith(call.rpartition("</think>")[2].lstrip() + given)  # Qwen3 drops an earlier turn's reasoning.


@pytest.mark.parametrize(
    ("word", "times", "words"),
    [
        ("fail", 1, "Error executing tool"),
        ("hang", 1, "did not answer"),
        ("a", 10**5, "a [cut]"),
        ("a", 10**8, "Error"),
    ],
)
def test_a_call_that_goes_wrong_has_a_result(tmp_path, word, times, words):
    assert words in sample_episode(tmp_path, "qwen2_5", "<|im_end|>", word, times)[2]


def test_a_server_that_dies_ends_the_run(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)exited with 1.*exited with status 3 during tools/call"):
        sample_episode(tmp_path, "qwen2_5", "<|im_end|>", "die", 1)


@pytest.mark.parametrize(
    ("template", "words"),
    [("gemma4", "Gemma 4"), ("olmo3_instruct", "OLMo 3"), ("gemma3", "does not print tools")],
)
def test_other_forms_are_refused_by_name(tmp_path, template, words):
    model = model_with_template(tmp_path / "model", template, "<|im_end|>")
    with pytest.raises(RuntimeError, match=f"exited with 2.*{words}"):
        product.token_ids(settings_for(tmp_path, model))


def test_verl_parquet(tmp_path):
    """The columns are those of verl's examples/data_preprocess/gsm8k.py."""
    rows = [
        {
            "data_source": "openai/gsm8k",
            "prompt": [{"role": "user", "content": f"What is {number} + 0? Output the final answer after ####."}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": str(number)},
            "extra_info": {
                "split": "train",
                "index": number,
                "answer": f"#### {number}",
                "question": f"What is {number} + 0?",
            },
        }
        for number in range(4)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train.parquet")
    script = "import json, sys\nfor line in sys.stdin: print(json.loads(line)['columns']['extra_info']['index'])"
    settings = {"model.path": product.TINY_MODEL, "data.train": tmp_path / "train.parquet", "objective.algo": "grpo"}
    settings |= {"online.judge": [{"check": "number"}, {"command": [sys.executable, "-c", script]}]}
    line = product.train(settings | {"online.max_tokens": 4, "online.patience": None}, tmp_path / "run")[0]
    assert (line["reward/number"], line["reward/command"]) == (0, 1.5)
