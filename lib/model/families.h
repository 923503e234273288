#pragma once

#include <cstdint>
#include <string_view>

#include "base/json.h"

namespace prefopt {

/// A family's differences from llama.
struct Family {
  /// Where the RMSNorms of a layer's two branches stand.
  enum class Norms : uint8_t { before, after, both };
  /// What an RMSNorm of queries and keys, before RoPE, is taken over.
  enum class QueryKeyNorm : uint8_t { none, head, projection };
  enum class Bias : uint8_t {
    none,
    query_key_value,
    attention,  ///< if `attention_bias`
    any,        ///< also if `mlp_bias`
  };
  /// The layers that have a window, unless `layer_types` lists them.
  enum class Sliding : uint8_t {
    none,
    all,
    upper,        ///< from `max_window_layers`, if `use_sliding_window`
    unrotated,    ///< those without RoPE, if `use_sliding_window`
    interleaved,  ///< all but each `sliding_window_pattern`th; they have a RoPE of their own
  };

  std::string_view model_type;
  std::string_view architecture;
  Norms norms = Norms::before;
  QueryKeyNorm query_key_norm = QueryKeyNorm::none;
  Bias bias = Bias::none;
  Sliding sliding = Sliding::none;
  bool as_gemma = false;  ///< norms that multiply by `1 + w`, scaled embeddings, and `query_pre_attn_scalar`
  bool fused = false;     ///< the files hold `qkv_proj` and `gate_up_proj`
  bool partial_rope = false;
  /// JSON: what transformers assumes, where not as for llama, for a key that a config leaves out.
  std::string_view defaults = "{}";
};

/// Refuses, by name, a model of any other kind.
const Family& find_family(const Json& config);

/// `config` with the family's value for each key that it lacks.
Json with_defaults(const Family& family, const Json& config);

}  // namespace prefopt
