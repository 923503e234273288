#pragma once

#include "model/families/spec.h"
#include "saved/gguf/writer.h"

namespace prefopt::gguf {

/// What llama.cpp can run under one value of `general.architecture`.
struct Target {
  enum class Biases : uint8_t { none, query_key_value, any };

  std::string_view name;
  Biases biases = Biases::none;
  bool pairs_neighbours =
      false;  ///< RoPE turns a head's values 2j and 2j + 1 together, and not j and j + d/2
  bool takes_rope_divisors = false;  ///< it reads the tensor `rope_freqs`
  bool has_square_heads = false;     ///< the query heads together are as wide as the hidden state
  bool has_windows = false;
  bool needs_own_head = false;  ///< even where it equals the embedding
};

/// A model in llama.cpp's terms, but for its weights and its vocabulary.
struct Description {
  Target target;
  Metadata metadata{};
  std::vector<Tensor> constants{};  ///< tensors that follow from the config
  ops::Heads heads{0, 0, 1};
  int64_t delta_key_heads = 0;  ///< of gated DeltaNet
  int64_t delta_value_heads = 0;
  int64_t delta_width = 0;
  double query_factor = 1;  ///< makes up for a scale of the scores that the file cannot state
};

/// Refuses a model that llama.cpp would not run as prefopt does. `stated` is its `config.json`.
Description describe(const ModelSpec& spec, const Json& stated);

/// Throws the InputError for a model with a `feature` that has no GGUF form.
[[noreturn]] void refuse(const std::string& feature);

}  // namespace prefopt::gguf
