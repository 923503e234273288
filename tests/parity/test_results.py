"""What comes after training: decoding, evaluation, and the files that other tools read."""

import json

import families
import huggingface_hub
import jsonschema
import peers
import product
import pytest
import transformers
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

OWN = {"model.path": product.TINY_MODEL, "data.train": product.OWN_ROWS}
HELD_OUT = product.OWN_ROWS.with_name("short-answers.eval.jsonl")


def generate(model, *flags):
    return json.loads(product.call("generate", model, "--json", *flags))


@pytest.mark.parametrize("name", families.CASES)
def test_greedy_tokens_of_each_family(tmp_path, name):
    model = peers.make_family(tmp_path / "model", name)
    for file in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (model / file).write_bytes((product.TINY_MODEL / file).read_bytes())
    targets = peers.linear_targets(peers.load_model(model))
    adapter = peers.make_adapter(model, tmp_path / "adapter", r=4, lora_alpha=6, **targets)
    ours = generate(model, "--compare", adapter, "--prompt", "Count: " + "one, two. " * 60, "--max-tokens", "40")
    assert len(ours["prompt_ids"]) > 256
    assert ours["token_ids"] == peers.greedy_ids(peers.load_model(model), ours["prompt_ids"], 40)
    assert ours["compare"]["token_ids"] == peers.greedy_ids(peers.load_adapted(model, adapter), ours["prompt_ids"], 40)


def test_a_pretrained_model_answers_as_in_transformers(smollm2):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Say 'thank you' in Japanese."}]
    ours = generate(
        smollm2, "--system", messages[0]["content"], "--prompt", messages[1]["content"], "--max-tokens", "48"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    assert ours["prompt_ids"] == tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert ours["token_ids"] == peers.greedy_ids(peers.load_model(smollm2), ours["prompt_ids"], 48)
    assert ours["text"] == tokenizer.decode(ours["token_ids"], skip_special_tokens=True)


def test_tensorboard_and_the_hub_read_what_a_run_leaves(tmp_path):
    lines = product.train(OWN | {"data.eval": HELD_OUT, "training.learning_rate": 1e-3}, tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    names = {name for line in lines for name in line} - {"step"}
    assert set(events.Tags()["scalars"]) == names
    for name in names:
        assert [event.step for event in events.Scalars(name)] == [line["step"] for line in lines if name in line]
        values = [line[name] for line in lines if name in line]
        assert [event.value for event in events.Scalars(name)] == pytest.approx(values, rel=1e-6)
    card = huggingface_hub.ModelCard.load(tmp_path / "model" / "README.md")
    assert (card.data.library_name, card.data.tags) == ("transformers", ["prefopt", "dpo"])


def test_the_schema_takes_what_prefopt_takes(tmp_path):
    schema = json.loads(product.call("options", "--schema"))
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    product.train(OWN | {"training.max_steps": 1}, tmp_path)
    for path in [tmp_path / "config.yaml", *product.ROOT.glob("configs/*.yaml"), *product.ROOT.glob("slurm/configs/*")]:
        validator.validate(yaml.safe_load(path.read_text()))
    for wrong in ("lora: {rnak: 1}", "lora: {rank: -1}", "objective: {algo: ppo}", "data: {train: {split: a}}", "x: 1"):
        assert not validator.is_valid(yaml.safe_load(wrong)), wrong
