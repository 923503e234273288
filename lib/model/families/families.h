#pragma once

#include <cstdint>
#include <string_view>

#include "base/json/json.h"
#include "model/params/naming.h"

namespace prefopt {

/// The names of the modules that LFM2 names otherwise than llama.
struct ModuleNames {
  const char* first_norm = "input_layernorm";
  const char* second_norm = "post_attention_layernorm";
  const char* final_norm = "norm";
  const char* query_norm = "self_attn.q_norm";
  const char* key_norm = "self_attn.k_norm";
  const char* attention_out = "self_attn.o_proj";
};

/// A family's differences from llama.
struct Family {
  /// The position of the RMSNorms around a layer's two branches.
  enum class Norms : uint8_t { before, after, both };
  /// The extent of the RMSNorm that is applied to queries and keys before RoPE.
  enum class QueryKeyNorm : uint8_t { none, head, projection };
  enum class Bias : uint8_t {
    none,
    query_key_value,
    attention,  ///< attention has biases if `attention_bias` is set
    any,        ///< like `attention`, and the MLP has biases if `mlp_bias` is set
  };
  /// The layers that have a window, unless `layer_types` lists them.
  enum class Sliding : uint8_t {
    none,
    all,
    switched,     ///< all layers, if `use_sliding_window`
    upper,        ///< layers from `max_window_layers` on, if `use_sliding_window`
    unrotated,    ///< layers without RoPE, if `use_sliding_window`
    alternating,  ///< every other layer, from the first on
    interleaved,  ///< all layers but each `sliding_window_pattern`th; they have a RoPE of their own
  };
  /// The fields that a config has beyond llama's, and the parts that come with them.
  enum class Style : uint8_t {
    llama,
    gemma3,   ///< norms that multiply by `1 + w`, scaled embeddings, and `query_pre_attn_scalar`
    gemma4,   ///< scaled embeddings, normed values, shared keys, inputs for each layer, and capped logits
    granite,  ///< multipliers of the embedding, the branches, the scores and the logits
    qwen3_5,  ///< norms that multiply by `1 + w`, gated attention, and gated DeltaNet in most layers
    gpt_oss,  ///< attention sinks
    lfm2,     ///< short convolutions in most layers
  };
  /// The sublayer that follows attention.
  enum class FeedForward : uint8_t {
    mlp,
    qwen3_experts,    ///< experts, except in the layers that the config exempts
    qwen3_5_experts,  ///< experts, and a shared one behind a gate
    granite_experts,
    granite_shared,  ///< a shared MLP, and any experts beside it
    gemma4,          ///< an MLP, and any experts beside it with norms of their own
    mixtral_experts,
    gpt_oss_experts,  ///< transposed experts with biases and a clamped activation
    lfm2,             ///< an MLP whose width is derived from `intermediate_size`
  };

  std::string_view model_type;
  std::string_view class_prefix;  ///< the start of transformers' class names: "Llama" for LlamaForCausalLM
  Norms norms = Norms::before;
  QueryKeyNorm query_key_norm = QueryKeyNorm::none;
  Bias bias = Bias::none;
  Sliding sliding = Sliding::none;
  Style style = Style::llama;
  FeedForward feed_forward = FeedForward::mlp;
  bool fused = false;  ///< the files hold `qkv_proj` and `gate_up_proj`
  bool partial_rope = false;
  ModuleNames names{};
  /// transformers' defaults for keys that a config leaves out, as JSON. Only those that differ from llama's.
  std::string_view defaults = "{}";
  std::string_view other_defaults = "{}";  ///< a variant's overrides of `defaults`
  /// The family's own config keys, each with the usual key that it overrides, as JSON.
  std::string_view aliases = "{}";
  /// The start of the name of the sequence classification class, or empty if transformers has none.
  std::string_view reward_class_prefix = class_prefix;

  [[nodiscard]] bool is_gemma() const { return style == Style::gemma3 || style == Style::gemma4; }
};

/// The kind of model in a `config.json`: a language model, alone or as a multimodal model's text tower.
struct Architecture {
  const Family* family = nullptr;
  std::string model_type;         ///< as the config states it
  std::string prefix = "model.";  ///< starts the names of all the language model's parameters but the head
  Naming naming{};
  std::string reward_class{};
  bool transformers_has_reward_class = true;

  [[nodiscard]] bool is_multimodal() const { return naming.has_towers; }
};

/// Identifies a config's architecture. Refuses an unsupported model, and says why.
Architecture find_architecture(const Json& config);

/// The part of a config that describes the language model: its `text_config`, or else all of it.
const Json& text_config(const Json& config);
Json& text_config(Json& config);

/// Whether a `config.json` is that of a reward model.
bool is_reward_model(const Json& config);

/// Returns text_config() merged with the top-level keys that apply to it, and with the family's defaults.
Json with_defaults(const Family& family, const Json& config);

}  // namespace prefopt
