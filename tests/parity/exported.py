"""Tiny models of every family that has a GGUF form, with the tokenizers and templates that the engines expect."""

import json
import shutil
from pathlib import Path
from typing import Any

import families
import peers
import product
import small_tokenizers
import trl

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
# Rows of 32 values can be quantised.
SIZES = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 509, "initializer_range": 0.1, "eos_token_id": 2}
DELTA_NET = {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
NO_WINDOW = {"sliding_window": None, "layer_types": None}
YARN = {"rope_parameters": families.YARN | {"rope_theta": 500.0, "mscale": 1.0, "mscale_all_dim": 0.5}}
LONGROPE = {"rope_scaling": {"type": "longrope", "short_factor": [1.5, 1, 2] * 2, "long_factor": [2, 5, 9] * 2}}
MSCALE = {"mscale": 1.0, "mscale_all_dim": 1.0}
BETAS = {"beta_fast": 32.0, "beta_slow": 1.0}
GEMMA4 = {"final_logit_softcapping": 30.0, "global_head_dim": 32, "head_dim": 16}
EXPORTED: dict[str, families.Fields] = {
    "llama": {},
    "mistral, no window": {"head_dim": 32},
    "qwen2": NO_WINDOW,
    "qwen2, window off": {},
    "qwen3": NO_WINDOW | YARN,
    "smollm3": NO_WINDOW,
    "olmo2": {"attention_bias": False, "tie_word_embeddings": True},
    "olmo3": {},
    "gemma3_text": {},
    "phi3, short": NO_WINDOW | LONGROPE,
    "phi3, long": LONGROPE,
    "ministral3": {},
    "ministral3, as published": {"rope_parameters": families.MINISTRAL["rope_parameters"] | MSCALE},
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_text, with YaRN": DELTA_NET | {"rope_parameters": families.DELTA_NET["rope_parameters"] | families.YARN},
    "qwen3_5_moe_text": DELTA_NET,
    "qwen3_moe": NO_WINDOW | {"moe_intermediate_size": 32},
    "granite": {},
    "granitemoe": {},
    "granitemoehybrid": {},
    "gemma3": {},
    "mistral3": {},
    "qwen3_vl": {},
    "qwen3_5": DELTA_NET,
    "qwen3_5_moe": DELTA_NET,
    "mixtral": {"sliding_window": None, "num_local_experts": 8},
    "gpt_oss": {"swiglu_limit": 7.0, "head_dim": 16, "rope_parameters": families.YARN | BETAS},
    "lfm2": {"block_ff_dim": 144},
    "lfm2, untied": {},
    "gemma4_text": GEMMA4
    | {"layer_types": ["sliding_attention", "full_attention"] * 3, "num_hidden_layers": 6}
    | {"num_kv_shared_layers": 2},
    "gemma4_text, experts": GEMMA4 | {"moe_intermediate_size": 32, "top_k_experts": 3},
    "gemma4": GEMMA4,
    "gemma4_unified": GEMMA4,
}
QWEN = small_tokenizers.WORDS.replace("{1,3}", "")
CASED = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]%s[\p{Ll}\p{Lm}\p{Lo}\p{M}]%s"
CASED_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
# No model with these is served by the hub in CI, so their patterns split SmolLM3's vocabulary.
PATTERNS = {
    "qwen2": QWEN,
    "qwen35": QWEN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}"),
    "tekken": "|".join([CASED % ("*", "+"), CASED % ("+", "*"), r"\p{N}"]) + CASED_REST,
    "gpt-4o": "|".join([CASED % ("*", "+") + ENDINGS, CASED % ("+", "*") + ENDINGS, r"\p{N}{1,3}"]) + CASED_REST,
}


def make_model(folder: Path, name: str, tokenizer: Path = product.TINY_MODEL, **changes: Any) -> Path:
    fields = families.fields_of(name if name in families.CASES else name.partition(",")[0])
    fields.get("text_config", fields).update(SIZES | EXPORTED[name] | changes)
    peers.make_model(folder, **fields)
    for file in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"):
        if (tokenizer / file).exists():
            shutil.copyfile(tokenizer / file, folder / file)
    return folder


def give_template(folder: Path, template: str, pattern: str, specials: list[str], others: list[str]) -> None:
    """Gives the tiny tokenizer a real template, its tokens and a way of splitting. The first special is the EOS."""
    spec = json.loads((folder / "tokenizer.json").read_text())
    known = {token["content"] for token in spec["added_tokens"]}
    size = len(peers.load_tokenizer(folder))
    for id, text in enumerate([text for text in specials + others if text not in known], size):
        spec["added_tokens"].append(spec["added_tokens"][0] | {"id": id, "content": text, "special": text in specials})
    split = {"type": "Split", "pattern": {"Regex": PATTERNS[pattern]}, "behavior": "Isolated", "invert": False}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, to_bytes]}
    spec["model"]["ignore_merges"] = pattern == "tekken"
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": specials[0], "bos_token": "<s>"}))
    shutil.copy(TEMPLATES / f"{template}.jinja", folder / "chat_template.jinja")


def export(source: Path, folder: Path, kind: str, *flags: str) -> Path:
    product.call("export", source, folder / f"{kind}.gguf", "--gguf", kind, *flags)
    return folder / f"{kind}.gguf"
