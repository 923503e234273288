"""What prefopt writes, read by the Python stack, and what that stack writes, read by prefopt."""

import json

import datasets
import families
import pandas
import peers
import peft
import product
import pytest
import torch
import transformers

OWN = {"model.path": product.TINY_MODEL, "data.train": product.OWN_ROWS}
HELD_OUT = product.OWN_ROWS.with_name("short-answers.eval.jsonl")


def summed_logps(model, ids):
    sums = {}
    for side in ("chosen", "rejected"):
        tokens = torch.tensor(ids["prompt_ids"] + ids[f"{side}_ids"])
        with torch.no_grad():
            logps = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
        sums[side] = float(logps[len(ids["prompt_ids"]) - 1 :].sum())
    return sums


def assert_scores_alike(line, model, settings, prefix=""):
    for side, theirs in summed_logps(model, product.token_ids(settings)[0]).items():
        print(f"{side}: {line[f'{prefix}logps/{side}']:.5f} against {theirs:.5f}")
        assert line[f"{prefix}logps/{side}"] == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "lora"),
    [
        ("llama", {"targets": ["q_proj", "v_proj"], "alpha": 16, "dropout": 0.1}),
        ("gemma3_text", {"rslora": True, "alpha": 2.5}),
        ("phi3, short", {}),
    ],
)
def test_peft_loads_an_adapter_and_merging_keeps_its_logits(tmp_path, name, lora):
    base = peers.make_model(tmp_path / "model", vocab_size=509, **families.SHAPE | families.CASES[name])
    settings = OWN | {"model.path": base, "model.tokenizer": product.TINY_MODEL, "data.eval": HELD_OUT}
    settings |= {"data.max_rows": 1, "training.max_steps": 3, "training.learning_rate": 0.02, "lora.rank": 4}
    lines = product.train(settings | {f"lora.{key}": value for key, value in lora.items()}, tmp_path / "run")
    adapted = peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(base), tmp_path / "run" / "adapter"
    )
    settings |= {"data.train": HELD_OUT, "data.eval": None}
    assert abs(lines[-1]["eval_logps/rejected"] - lines[0]["eval_logps/rejected"]) > 1
    assert_scores_alike(lines[-1], adapted, settings, "eval_")

    product.call("export", tmp_path / "run", tmp_path / "merged", "--merge")
    merged, report = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged", output_loading_info=True)
    assert not any(report.values())
    tokens = torch.arange(40)[None]
    torch.testing.assert_close(merged(tokens).logits, adapted(tokens).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shards", [1, 2])
def test_pickled_weights(tmp_path, shards):
    folder = tmp_path / "model"
    product.call("export", product.TINY_MODEL, folder)
    (folder / "model.safetensors").unlink()
    state = list(peers.load_model(product.TINY_MODEL).state_dict().items())
    names = [f"pytorch_model-{shard}.bin" if shards > 1 else "pytorch_model.bin" for shard in range(shards)]
    for shard, name in enumerate(names):
        torch.save(dict(state[shard::shards]), folder / name)
    index = {"weight_map": {key: names[at % shards] for at, (key, _) in enumerate(state)}}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    product.call("export", folder, tmp_path / "again")
    theirs = peers.load_model(tmp_path / "again").state_dict()
    assert all(torch.equal(theirs[key], value) for key, value in state)


WRITERS = {
    "rows.parquet": lambda rows, path: datasets.Dataset.from_list(rows).to_parquet(path),
    "pandas.parquet": lambda rows, path: pandas.DataFrame(rows).to_parquet(path, compression="zstd"),
    "saved": lambda rows, path: datasets.Dataset.from_list(rows).save_to_disk(path, num_shards=3),
    "rows.json": lambda rows, path: pandas.DataFrame(rows).to_json(path, orient="records", indent=2),
    "rows.csv": lambda rows, path: pandas.DataFrame(rows).to_csv(path),
    "excel.csv": lambda rows, path: pandas.DataFrame(rows).to_csv(
        path, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "rows.tsv.gz": lambda rows, path: pandas.DataFrame(rows).to_csv(path, sep="\t", index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_real_rows_in_each_format(tmp_path, test_data, name):
    is_table = "sv" in name
    source = test_data / "data" / ("hh-harmless.eval.jsonl.gz" if is_table else "qa-feedback.eval.jsonl.gz")
    WRITERS[name](product.read_rows(source), tmp_path / name)
    expected = product.token_ids(OWN | {"data.train": source})
    assert len(expected) > 200
    assert product.token_ids(OWN | {"data.train": tmp_path / name}) == expected


def test_messages_of_unequal_keys_in_parquet(tmp_path):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}
    rows = [
        {"prompt": [{"role": "user", "content": "q"}], "chosen": [each], "rejected": "no"}
        for each in (call, {"role": "assistant", "content": "a"})
    ]
    (tmp_path / "chat.jinja").write_text("{% for m in messages %}{{ m|tojson }}{% endfor %}")
    settings = OWN | {"model.chat_template": tmp_path / "chat.jinja"}
    expected = product.token_ids(settings | {"data.train": product.write_rows(tmp_path / "rows.jsonl", rows)})
    pandas.DataFrame(rows).to_parquet(tmp_path / "structs.parquet")
    datasets.load_dataset("json", data_files=str(tmp_path / "rows.jsonl"), cache_dir=tmp_path / "c").save_to_disk(
        tmp_path / "saved"
    )
    for name in ("structs.parquet", "saved"):
        assert product.token_ids(settings | {"data.train": tmp_path / name}) == expected


@pytest.mark.parametrize("name", ["olmo2", "smollm3", "granite-moe", "granite4"])
def test_real_checkpoints(request, tmp_path, hub_model, name):
    if not request.config.getoption("--large"):
        pytest.skip("needs --large")
    folder = hub_model(name, weights=True)
    settings = OWN | {"model.path": folder, "data.max_rows": 1, "lora.rank": 4, "objective.algo": "cpo"}
    line = product.train(settings, tmp_path)[0]
    summary = json.loads((tmp_path / "summary.json").read_text())
    model = peers.load_model(folder)
    print(f"peak {summary['peak_memory_bytes'] / 1e9:.2f} GB for {4 * model.num_parameters() / 1e9:.2f} GB of weights")
    assert_scores_alike(line, model, settings)
