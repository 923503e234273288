"""A tiny config for each family and each way of stating one, with windows shorter than the test's sequences."""

import copy
from typing import Any

import torch
import transformers

Fields = dict[str, Any]
SHAPE: Fields = {
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 3,
}
WINDOW: Fields = {"sliding_window": 5}
SWITCHED: Fields = WINDOW | {"use_sliding_window": True}
YARN: Fields = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
LLAMA3: Fields = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LONGROPE: Fields = {"type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 5.0, 9.0]}
PHI: Fields = {"model_type": "phi3", "partial_rotary_factor": 0.75, "rope_scaling": LONGROPE}
CASES: dict[str, Fields] = {
    "llama": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "rope_scaling": {"rope_type": "llama3", **LLAMA3},
    },
    "mistral": {"model_type": "mistral", "head_dim": 6, **WINDOW},
    "mistral, no window": {
        "model_type": "mistral",
        "sliding_window": None,
        "rope_scaling": {"type": "linear", "factor": 2.0},
    },
    "qwen2": {"model_type": "qwen2", "max_window_layers": 1, "rope_scaling": YARN, **SWITCHED},
    "qwen2, window off": {"model_type": "qwen2", "max_window_layers": 0, "tie_word_embeddings": True, **WINDOW},
    "qwen3": {
        "model_type": "qwen3",
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": YARN | {"rope_theta": 500.0, "truncate": False, "mscale": 1.0, "mscale_all_dim": 0.5},
        **SWITCHED,
    },
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 4, **SWITCHED},
    "smollm3, listed": {"model_type": "smollm3", "no_rope_layers": [0, 1]},
    "olmo2": {"model_type": "olmo2", "attention_bias": True},
    "olmo3": {
        "model_type": "olmo3",
        "num_hidden_layers": 4,
        "rope_scaling": YARN | {"attention_factor": 1.2},
        **WINDOW,
    },
    "gemma3_text": {
        "model_type": "gemma3_text",
        "head_dim": 12,
        "query_pre_attn_scalar": 20,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        **WINDOW,
    },
    "gemma3_text, by layer type": {
        "model_type": "gemma3_text",
        "head_dim": 8,
        "layer_types": ["full_attention", "sliding_attention"],
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": 300.0},
            "sliding_attention": {"rope_type": "linear", "factor": 2.0},
        },
        **WINDOW,
    },
    "phi3, short": PHI | WINDOW | {"max_position_embeddings": 8192},
    "phi3, long": PHI | {"original_max_position_embeddings": 8},
}
PROMPT = [5, 3, 17, 9, 30, 2, 11, 7]
ANSWERS = [[4, 21, 8, 8, 13, 6, 1], [19, 3, 25, 12, 14, 22, 28, 16, 1]]


def pattern(name: str, like: torch.Tensor, shift: int) -> torch.Tensor:
    """Stands in for random values. tests/model/families_test.cpp has the same formula."""
    phase = shift + sum(place * ord(letter) for place, letter in enumerate(name, 1))
    steps = torch.arange(like.numel(), dtype=torch.float64)
    return (steps * steps * 0.7548776662 + steps * phase + phase).sin().view_as(like)


def record(name: str) -> Fields:
    """transformers' log-probs and gradients in float64, each sequence run on its own."""
    fields = SHAPE | {"vocab_size": 31} | CASES[name]
    config = transformers.AutoConfig.for_model(**copy.deepcopy(fields))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").double()
    for key, parameter in model.named_parameters():
        is_plain_norm = "norm" in key and fields["model_type"] != "gemma3_text"
        parameter.data = (0.3 * pattern(key, parameter, 0) + is_plain_norm).float().double()
    logps = []
    for answer in ANSWERS:
        tokens = torch.tensor(PROMPT + answer)
        each = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
        logps.append(each[len(PROMPT) - 1 :].sum())
    (logps[0] - 0.5 * logps[1]).backward()
    gradients = {
        key: [float(f"{value:.7g}") for value in (each.grad.norm(), (each.grad * pattern(key, each, 1)).sum())]
        for key, each in model.named_parameters()
    }
    return {
        "name": name,
        "config": fields,
        "max_length": 32,
        "logps": [each.item() for each in logps],
        "gradients": gradients,
    }
