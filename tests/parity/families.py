"""A tiny config for each family and each way of stating one, with windows shorter than the test's sequences."""

import copy
import tempfile
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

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
DELTA_NET: Fields = {
    "head_dim": 16,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 10,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [1, 1, 0]},
}
QWEN35: Fields = {"model_type": "qwen3_5_text", **DELTA_NET}
EXPERTS: Fields = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
QWEN35_MOE: Fields = QWEN35 | EXPERTS | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 20}
GRANITE: Fields = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.0,
}
GRANITE4: Fields = GRANITE | {
    "model_type": "granitemoehybrid",
    "layer_types": ["attention", "attention"],
    "shared_intermediate_size": 20,
    "mamba_n_heads": 4,
}
MINISTRAL: Fields = {
    "model_type": "ministral3",
    "head_dim": 8,
    "rope_parameters": YARN | {"rope_theta": 1e3, "original_max_position_embeddings": 4, "llama_4_scaling_beta": 0.3},
}
GEMMA4: Fields = WINDOW | {
    "model_type": "gemma4_text",
    "head_dim": 8,
    "global_head_dim": 16,
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 6,
    "vocab_size_per_layer_input": 509,
    "final_logit_softcapping": 3.0,
}
GEMMA4_WIDE: Fields = WINDOW | {
    "model_type": "gemma4_text",
    "head_dim": 8,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
}
LFM2: Fields = {"model_type": "lfm2", "num_hidden_layers": 3}
QWEN_VISION: Fields = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 2,
    "out_hidden_size": 32,
    "patch_size": 2,
    "num_position_embeddings": 4,
}
VISION: Fields = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "patch_size": 2,
}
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
    "ministral3": MINISTRAL,
    "qwen3_5_text": QWEN35,
    "qwen3_5_text, short prompt": QWEN35 | {"layer_types": None, "full_attention_interval": 3},
    "qwen3_5_text, whole chunks": QWEN35 | {"linear_num_key_heads": 4, "linear_conv_kernel_dim": 3},
    "qwen3_5_moe_text": QWEN35_MOE,
    "qwen3_moe": {"model_type": "qwen3_moe", "norm_topk_prob": True, **EXPERTS, **SWITCHED},
    "qwen3_moe, idle experts": EXPERTS | {"model_type": "qwen3_moe", "num_experts": 64, "mlp_only_layers": [0]},
    "granite": {"model_type": "granite", "mlp_bias": True, "attention_bias": True, **GRANITE},
    "granitemoe": {"model_type": "granitemoe", "num_local_experts": 3, "tie_word_embeddings": True, **GRANITE},
    "granitemoehybrid": GRANITE4 | {"num_local_experts": 0, "position_embedding_type": "rope"},
    "granitemoehybrid, experts": GRANITE4 | {"num_local_experts": 3},
    "gemma4_text": GEMMA4,
    "gemma4_text, experts": GEMMA4_WIDE | EXPERTS | {"enable_moe_block": True, "top_k_experts": 2},
    "mixtral": {"model_type": "mixtral", "num_local_experts": 3, **WINDOW},
    # The limit is so low that it clamps about half of the values.
    "gpt_oss": {"model_type": "gpt_oss", "head_dim": 8, "num_local_experts": 6, "swiglu_limit": 1.0, **WINDOW},
    "lfm2": LFM2 | {"full_attn_idxs": [1], "block_ff_dim": 50, "block_multiple_of": 8, "norm_eps": 1e-3},
    "lfm2, untied": LFM2
    | {"layer_types": ["conv", "conv", "full_attention"], "block_auto_adjust_ff_dim": False, "tie_embedding": False},
    "gemma3": {
        "model_type": "gemma3",
        "text_config": {"model_type": "gemma3_text", "head_dim": 8, "sliding_window_pattern": 2, **WINDOW},
        "vision_config": VISION | {"model_type": "siglip_vision_model", "image_size": 4},
        "mm_tokens_per_image": 4,
    },
    "mistral3": {
        "model_type": "mistral3",
        "text_config": MINISTRAL,
        "vision_config": VISION | {"model_type": "pixtral", "image_size": 4, "head_dim": 4},
        "tie_word_embeddings": False,
        "image_token_index": 600,
    },
    "qwen3_vl": {
        "model_type": "qwen3_vl",
        "text_config": {"head_dim": 8, "rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
        "vision_config": QWEN_VISION | {"deepstack_visual_indexes": [0]},
        "tie_word_embeddings": True,
    },
    "qwen3_5": {"model_type": "qwen3_5", "text_config": QWEN35, "vision_config": QWEN_VISION},
    "qwen3_5_moe": {"model_type": "qwen3_5_moe", "text_config": QWEN35_MOE, "vision_config": QWEN_VISION},
    "gemma4": {
        "model_type": "gemma4",
        "text_config": GEMMA4 | {"use_bidirectional_attention": "vision"},
        "vision_config": VISION | {"num_key_value_heads": 2, "head_dim": 4, "position_embedding_size": 4},
    },
    "gemma4_unified": {
        "model_type": "gemma4_unified",
        "text_config": GEMMA4_WIDE | {"model_type": "gemma4_unified_text", "global_head_dim": 12},
        "vision_config": {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
    },
}
WITH_STORED_SHAPES = ("gemma3", "qwen3_5_moe", "granitemoe", "gemma4", "mixtral", "gpt_oss")
PROMPT = [5, 3, 17, 9, 30, 2, 11, 7]
ANSWERS = [[4, 21, 8, 8, 13, 6, 1], [19, 3, 25, 12, 14, 22, 28, 16, 1]]
LONG = [(7 * place * place + place) % 31 for place in range(140)]
# A prompt shorter than the convolution with a one-token answer, and texts that end and fork with their chunks.
TEXTS = {
    "qwen3_5_text, short prompt": {"prompt": [5], "answers": [[4], LONG[:70]]},
    "qwen3_5_text, whole chunks": {"prompt": LONG[:64], "answers": [LONG[64:129], [2, *LONG[:33]]]},
}


def fields_of(name: str, **sizes: Any) -> Fields:
    """A case's whole config. `sizes` are those of its language model."""
    case = copy.deepcopy(CASES[name])
    if "text_config" in case:
        return case | {"text_config": SHAPE | sizes | case["text_config"]}
    return SHAPE | sizes | case


def is_steep(name: str) -> bool:
    """Qwen3.5 and Gemma 4 have steep gradients, which magnify rounding."""
    return bool(CASES[name]["model_type"].startswith(("qwen3_5", "gemma4")))


def rate_for(name: str) -> Fields:
    """Granite's multipliers shrink a step."""
    rate = 0.003 if is_steep(name) else 1.5 if CASES[name]["model_type"].startswith("granite") else 0.05
    return {"training.learning_rate": rate}


def class_for(config: Any) -> Any:
    is_multimodal = hasattr(config, "vision_config")
    return transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM


def stored_shapes(model: Any) -> Fields:
    """The tensors of the files that transformers saves."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return {key: list(value.shape) for key, value in load_file(f"{folder}/model.safetensors").items()}


def pattern(name: str, like: torch.Tensor, shift: int) -> torch.Tensor:
    """Stands in for random values. tests/model/families_test.cpp has the same formula."""
    phase = shift + sum(place * ord(letter) for place, letter in enumerate(name, 1))
    steps = torch.arange(like.numel(), dtype=torch.float64)
    return (steps * steps * 0.7548776662 + steps * phase + phase).sin().view_as(like)


def record(name: str) -> Fields:
    """transformers' log-probs and gradients in float64, each sequence run on its own."""
    fields = fields_of(name, vocab_size=31)
    config = transformers.AutoConfig.for_model(**copy.deepcopy(fields))
    model = class_for(config).from_config(config, attn_implementation="eager", experts_implementation="eager").double()
    adds_one = config.get_text_config().model_type.startswith(("gemma3", "qwen3_5"))
    # With larger weights, transformers' own float32 gradients come near the C++ test's tolerance, or miss it.
    spread, gain = (0.1, 0.5) if is_steep(name) else (0.3, 1.0)
    for key, values in [*model.named_parameters(), *model.named_buffers()]:
        if values.requires_grad or key.endswith("layer_scalar"):
            centre = ("norm" in key and not adds_one) or key.endswith(("scale", "scalar"))
            values.data = (spread * pattern(key, values, 0) + gain * centre).float().double()
    texts: Fields = TEXTS.get(name, {})
    prompt, logps = texts.get("prompt", PROMPT), []
    for answer in texts.get("answers", ANSWERS):
        tokens = torch.tensor(prompt + answer)
        each = model(tokens[None], use_cache=False).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
        logps.append(each[len(prompt) - 1 :].sum())
    (logps[0] - 0.5 * logps[1]).backward()
    gradients = {
        key: [float(f"{value:.7g}") for value in (each.grad.norm(), (each.grad * pattern(key, each, 1)).sum())]
        for key, each in model.named_parameters()
        if each.grad is not None
    }
    files = {"stored": stored_shapes(model)} if name in WITH_STORED_SHAPES else {}
    return {
        "name": name,
        "config": fields,
        "max_length": 32,
        "spread": spread,
        "gain": gain,
        "logps": [each.item() for each in logps],
        "gradients": gradients,
        **texts,
        **files,
    }
