#pragma once

#include <vector>

#include "model/layers/self_attention.h"

namespace prefopt {

/// How one layer mixes tokens, where the layers of a model may differ.
struct LayerKind {
  bool is_recurrent = false;  ///< gated DeltaNet, in which case the others say nothing
  bool slides = false;
  bool rotates = true;
  bool borrows_keys = false;
  bool lends_keys = false;
  ops::Heads heads{0, 0, 1};
};

/// `config` is from with_defaults().
std::vector<LayerKind> parse_layer_kinds(const Family& family, const Json& config);

/// The one of two keys under which transformers reads the number of experts from such a config.
const char* expert_count_key(const Family& family, const Json& config);

}  // namespace prefopt
