#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/rope_spec.h"
#include "ops/gate.h"
#include "params/layout.h"
#include "text/token.h"

namespace prefopt {

/// Linear modules that read one input, and so run as one GEMM.
struct ProjectionSpec {
  struct Module {
    std::string name;  ///< within a layer: "self_attn.q_proj"
    int64_t outputs;
  };

  std::vector<Module> modules;
  int64_t inputs = 0;
  bool biased = false;
};

/// One of a layer's two branches. Names are within a layer, and empty where the family has no such norm.
struct BranchSpec {
  std::string norm_before;
  ProjectionSpec in;
  ProjectionSpec out;
  std::string norm_after;
};

/// What differs from layer to layer.
struct LayerSpec {
  bool slides = false;
  bool rotates = true;
};

/// All that the decoder needs to know of a model, from its `config.json`.
struct ModelSpec {
  const Family* family = nullptr;
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_width = 0;
  int64_t max_positions = 0;
  bool tied = false;
  /// As in transformers, looking it up sends its embedding no gradient.
  std::optional<int64_t> padding_token;

  std::vector<LayerSpec> layers;
  BranchSpec attention;
  BranchSpec mlp;
  int64_t window = 0;             ///< of the layers that slide; 0 if none does
  std::array<RopeSpec, 2> ropes;  ///< by whether a layer slides
  double attention_scale = 0;
  double embedding_scale = 1;
  double norm_epsilon = 0;
  float norm_offset = 0;  ///< added to a norm's weights
  ops::Gate gate;

  double initializer_range = 0;
  std::string dtype;  ///< as `config.json` states it; may be empty
  std::optional<Token> eos;

  [[nodiscard]] int64_t layer_count() const { return std::ssize(layers); }
  [[nodiscard]] std::array<const ProjectionSpec*, 4> projections() const {
    return {&attention.in, &attention.out, &mlp.in, &mlp.out};
  }
  /// Every tensor, in the order of use.
  [[nodiscard]] Layout layout() const;
  /// The elements of one layer's projections.
  [[nodiscard]] int64_t layer_matrix_size() const;
};

/// Refuses a family, or a field that changes the maths, that the decoder does not implement. `max_length` is
/// the longest sequence that the model will be given.
ModelSpec parse_model_spec(const Json& stated, int64_t max_length = 0);

/// "model.layers.3."
std::string layer_prefix(int64_t layer);

}  // namespace prefopt
