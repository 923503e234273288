#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/text/token.h"
#include "model/families/rope_spec.h"
#include "model/layers/embedding.h"
#include "model/layers/head.h"
#include "model/layers/layer.h"

namespace prefopt {

/// The reason that a model's projections are quantised in memory.
enum class Quantization : uint8_t { none, to_nf4, stored_in_4_bits, stored_in_mxfp4, stored_in_fp8 };

/// A model without its weights, as its `config.json` describes it.
struct ModelSpec : Architecture {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t max_positions = 0;
  bool tied = false;
  NormSpec norm;

  Embedding embedding;
  std::vector<Layer> layers;
  Head head;
  /// The parameter declarations: the embedding's block, then each layer's, then the head's.
  std::vector<Block> blocks;

  // The layers share the following, which the decoder prepares once for each stream.
  std::vector<RopeSpec> ropes;
  std::set<ops::Heads> attention_heads;
  int64_t cross_layer_elements = 0;  ///< one token's elements in all CrossLayerStates
  bool is_recurrent = false;
  ops::DeltaHeads delta_heads{};  ///< the heads of the recurrent layers
  int64_t convolution_taps = 0;
  bool has_experts = false;

  Quantization quantization = Quantization::none;
  QuantizedFormats formats;  ///< from the config, until with_stored_formats() has seen the files

  double initializer_range = 0;
  std::string dtype;  ///< the type that `config.json` states; may be empty
  std::optional<Token> eos;

  [[nodiscard]] int64_t layer_count() const { return std::ssize(layers); }
  /// The start of the names of a layer's parameters, such as "model.layers.3."
  [[nodiscard]] std::string layer_prefix(int64_t layer) const {
    return fmt::format("{}layers.{}.", prefix, layer);
  }
  /// The layout of every parameter, in the order of use.
  [[nodiscard]] Layout layout() const;
  /// The projection with the most outputs and inputs.
  [[nodiscard]] ProjectionSpec widest_projection() const;
};

/// Parses a `config.json`. Refuses a family, or a field that changes the maths, that is not implemented.
/// `max_length` is the longest sequence that the model will be given.
ModelSpec parse_model_spec(const Json& stated, int64_t max_length = 0);

}  // namespace prefopt
