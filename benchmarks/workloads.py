"""The model shapes that the benchmarks run with random weights, and rows of random tokens."""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import product


def llama(vocabulary: int, hidden: int, intermediate: int, layers: int, heads: int, key_heads: int) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "rope_theta": 100000,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
    }


UNTIED = {"tie_word_embeddings": False}
QWEN3 = {"model_type": "qwen3", "head_dim": 128, "rms_norm_eps": 1e-6}

GEMMA4 = {
    "model_type": "gemma4_text",
    "num_kv_shared_layers": 6,
    "vocab_size_per_layer_input": 32000,
    "final_logit_softcapping": 30.0,
}
GPT_OSS = UNTIED | {"model_type": "gpt_oss", "head_dim": 64, "num_local_experts": 32}
LFM2 = {"model_type": "lfm2", "full_attn_idxs": [2, 5, 8, 10, 12, 14]}


def hybrid(heads: int) -> dict[str, Any]:
    """Qwen3.5, with this many heads of gated DeltaNet in three of every four layers."""
    linear = {"linear_num_key_heads": heads, "linear_num_value_heads": heads}
    return {"model_type": "qwen3_5_text", "head_dim": 256, "rms_norm_eps": 1e-6} | linear


def mixture(experts: int, active: int, width: int) -> dict[str, Any]:
    sizes = {"num_experts": experts, "num_experts_per_tok": active, "moe_intermediate_size": width}
    return QWEN3 | {"model_type": "qwen3_moe", "norm_topk_prob": True} | sizes


SHAPES = {
    "2M": llama(32000, 64, 176, 4, 2, 1),
    "18M": llama(32000, 288, 768, 10, 6, 2),
    "135M": llama(49152, 576, 1536, 30, 9, 3),  # SmolLM2-135M's
    "1B": llama(128256, 2048, 8192, 16, 32, 8),  # Llama-3.2-1B's
    "3B": llama(128256, 3072, 8192, 28, 24, 8),  # Llama-3.2-3B's
    "8B": llama(128256, 4096, 14336, 32, 32, 8) | UNTIED,  # Llama-3.1-8B's
    "32B": llama(151936, 5120, 25600, 64, 64, 8) | QWEN3 | UNTIED,  # Qwen3-32B's
    "70B": llama(128256, 8192, 28672, 80, 64, 8) | UNTIED,  # Llama-3.1-70B's
    "deep-200M": llama(509, 768, 2048, 32, 12, 4),
    "qwen3-2M": llama(32000, 64, 176, 4, 2, 1) | QWEN3,
    "qwen3-1.7B": llama(151936, 2048, 6144, 28, 16, 8) | QWEN3,
    "hybrid-2M": llama(32000, 64, 176, 4, 1, 1) | hybrid(1),
    "hybrid-150M": llama(32000, 640, 2240, 16, 5, 1) | hybrid(10),  # in Qwen3.5-0.8B's proportions
    "qwen3.5-4B": llama(248320, 2560, 9216, 32, 16, 4) | hybrid(16) | {"linear_num_value_heads": 32},
    "mixture-2M": llama(32000, 64, 176, 4, 2, 1) | mixture(8, 2, 32),
    "mixture-400M": llama(32000, 768, 2304, 12, 8, 2) | mixture(32, 4, 384),
    # A sixth of Qwen3-30B-A3B's layers, with a vocabulary that keeps the head's share of the work about as small.
    "qwen3-30B-A3B-layers": llama(32000, 2048, 6144, 8, 32, 4) | mixture(128, 8, 768) | UNTIED,
    "gemma4-2M": llama(32000, 64, 176, 12, 1, 1) | GEMMA4 | {"hidden_size_per_layer_input": 8},
    "gemma4-200M": llama(32000, 640, 2560, 12, 4, 1) | GEMMA4,
    "gpt-oss-300M": llama(32000, 576, 576, 12, 12, 2) | GPT_OSS | {"num_local_experts": 24},
    "gpt-oss-20B": llama(201088, 2880, 2880, 24, 64, 8) | GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}},
    "mixtral-350M": llama(32000, 576, 2016, 12, 9, 3) | UNTIED | {"model_type": "mixtral"},
    "lfm2-350M": llama(65536, 1024, 6656, 16, 16, 8) | LFM2,  # LFM2-350M's
    "tinyllama": llama(32000, 2048, 5632, 22, 32, 4) | UNTIED,
    "smollm3": llama(128256, 2048, 11008, 36, 16, 4),
    "mistral": llama(32768, 4096, 14336, 32, 32, 8) | UNTIED,
}
LORA: product.Settings = {"lora.rank": 16}
# Its rewards almost never tie, so that GRPO skips no group's passes.
ARBITRARY_JUDGE = {
    "command": [
        sys.executable,
        "-c",
        "import json, sys, zlib\nfor line in sys.stdin: print(zlib.crc32(json.loads(line)['answer'].encode()) / 2**32)",
    ]
}
# The seed changes only the keys, and lets a private run report its times and its peak.
PRIVATE: product.Settings = {
    "privacy.dp_enabled": True,
    "privacy.noise_multiplier": 1.0,
    "privacy.insecure_seed": 1,
    "data.shuffle": True,
}


def random_model(shape: str, folder: Path) -> product.Settings:
    (folder / "config.json").write_text(json.dumps(SHAPES[shape]))
    return {"model.path": folder, "model.tokenizer": product.TINY_MODEL, "model.random_weights": True}


def saved_random_model(settings: product.Settings, folder: Path, shape: str = "135M") -> Path:
    """Random weights on disk, which prefopt and its peers then load."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SHAPES[shape]))
    return untrained(settings | {"model.path": folder, "model.random_weights": True}, folder / "start") / "model"


def untrained(settings: product.Settings, folder: Path) -> Path:
    """A run that saves the weights which it starts from."""
    product.train(settings | {"data.max_rows": 1, "training.max_steps": 1, "training.learning_rate": 0}, folder)
    return folder


def train_without_saving(command: list[Any], folder: Path, steps: int, variables: dict[str, str]) -> list[product.Row]:
    """Runs a `prefopt train` command, and kills it after its last step. Returns the lines of its metrics.jsonl."""
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            print(line, end="", file=sys.stderr)
            if line.startswith(f"step {steps}/"):
                process.kill()
                return product.read_rows(folder / "metrics.jsonl")
    raise RuntimeError(f"prefopt train exited with {process.returncode} before its last step")


def prepared(settings: product.Settings, folder: Path) -> product.Settings:
    """Gives a reward job a saved head to start from, and a KTO job one thumb from each transcript pair in turn."""
    if settings.get("objective.algo") == "reward":
        return settings | {"model.path": untrained(settings, folder / "reward") / "model"}
    if settings.get("objective.algo") != "kto":
        return settings
    thumbs = []
    for index, pair in enumerate(product.read_rows(settings["data.train"])[: settings["data.max_rows"]]):
        prompt, mark, answer = pair["rejected" if index % 2 else "chosen"].rpartition("\n\nAssistant:")
        thumbs.append({"prompt": prompt + mark, "completion": answer, "label": index % 2 == 0})
    return settings | {"data.train": product.write_rows(folder / "thumbs.jsonl", thumbs)}


def describe_processor() -> str:
    text = Path("/proc/cpuinfo").read_text()
    return str(dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, re.MULTILINE)))


def measure(*command: str | Path) -> tuple[float, int, str]:
    """Seconds, peak resident bytes and output. GNU time starts it, since a child of this process inherits its peak."""
    start = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True, errors="replace", check=True
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024, done.stdout


def own_peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def parse_with_data(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds --data, and ends the benchmark as skipped if there is none."""
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("PREFOPT_TEST_DATA"), help="default: PREFOPT_TEST_DATA"
    )
    arguments = parser.parse_args()
    if arguments.data is None:
        print("skipped: set PREFOPT_TEST_DATA or --data to the folder that docs/development.md describes")
        parser.exit()
    return arguments


def harmless(data: Path, batch: int = 8) -> product.Settings:
    """Two steps on the first rows of hh-harmless, from the folder of test data."""
    return {
        "model.tokenizer": data / "tokenizers" / "tinyllama",
        "data.train": data / "data" / "hh-harmless.train.jsonl.gz",
        "data.max_rows": 2 * batch,
        "training.effective_batch_size": batch,
        "training.max_steps": 2,
        "training.learning_rate": 1e-6,
    }


def long_answers(data: Path) -> product.Settings:
    return harmless(data) | {"data.train": data / "data" / "sharegpt.json", "data.max_length": 2048}


def ranked_answers(data: Path) -> product.Settings:
    path = data / "data" / "qa-feedback.train.jsonl.gz"
    return harmless(data, batch=32) | {"data.train": path, "data.group_by_prompt": True}


def even_rows(count: int, prompt: int, answer: int) -> list[product.Row]:
    """Random tokens, of those lengths."""
    generator = random.Random(0)
    lengths = {"prompt_ids": prompt, "chosen_ids": answer, "rejected_ids": answer}
    return [{key: generator.choices(range(32000), k=size) for key, size in lengths.items()} for _ in range(count)]


def random_rows(count: int) -> list[product.Row]:
    """Skewed lengths with about hh-harmless's means: 137 tokens of prompt and 47 of answer."""
    generator = random.Random(0)

    def tokens(log_median: float, most: int) -> list[int]:
        return generator.choices(range(32000), k=min(2 + int(generator.lognormvariate(log_median, 0.9)), most))

    return [
        {"prompt_ids": tokens(4.5, 768), "chosen_ids": tokens(3.4, 256), "rejected_ids": tokens(3.4, 256)}
        for _ in range(count)
    ]
