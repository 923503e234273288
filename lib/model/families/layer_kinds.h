#pragma once

#include <vector>

#include "model/layers/self_attention.h"

namespace prefopt {

/// The traits of attention that may differ between a model's layers.
struct LayerKind {
  bool is_recurrent =
      false;  ///< gated DeltaNet or a short convolution, for which the other fields do not apply
  bool slides = false;
  bool rotates = true;
  bool borrows_keys = false;
  bool lends_keys = false;
  ops::Heads heads{0, 0, 1};
};

/// Returns the kind of each layer. `config` comes from with_defaults().
std::vector<LayerKind> parse_layer_kinds(const Family& family, const Json& config);

/// Returns the config key from which transformers reads the number of experts.
const char* expert_count_key(const Family& family, const Json& config);

}  // namespace prefopt
