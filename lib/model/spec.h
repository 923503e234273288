#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "params/layout.h"
#include "text/token.h"

namespace prefopt {

/// All that the decoder needs to know of a model, from its `config.json`.
struct ModelSpec {
  std::string family;
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_width = 0;
  int64_t max_positions = 0;
  double norm_epsilon = 0;
  bool tied = false;
  bool attention_bias = false;
  bool mlp_bias = false;
  std::optional<int64_t>
      padding_token;                    ///< as in transformers, looking it up sends its embedding no gradient
  std::vector<float> rope_frequencies;  ///< one for each pair of a head's values

  double initializer_range = 0;
  std::string dtype;  ///< as `config.json` states it; may be empty
  std::optional<Token> eos;

  /// Every tensor, in the order of use.
  [[nodiscard]] Layout layout() const;
  /// The elements of one layer's projections.
  [[nodiscard]] int64_t layer_matrix_size() const;
};

/// Refuses a family, or a field that changes the maths, that the decoder does not implement.
ModelSpec parse_model_spec(const Json& config);

/// "model.layers.3."
std::string layer_prefix(int64_t layer);

}  // namespace prefopt
