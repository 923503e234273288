#pragma once

#include "model/families/spec.h"
#include "saved/gguf/file.h"

namespace prefopt::gguf {

/// The features that llama.cpp supports under one value of `general.architecture`.
struct Target {
  enum class Biases : uint8_t { none, query_key_value, any };

  std::string_view name;
  Biases biases = Biases::none;
  bool interleaves_rope = false;     ///< RoPE pairs values 2j and 2j + 1, instead of j and j + d/2
  bool takes_rope_divisors = false;  ///< llama.cpp reads the tensor `rope_freqs`
  bool heads_span_hidden = false;    ///< the query heads together are as wide as the hidden state
  bool has_windows = false;
  bool needs_own_head = false;  ///< the head is written even if it is tied to the embedding
  /// Whether Ollama before 0.30 runs YaRN without its factor on the scores, whatever the file states.
  bool drops_yarn_factor = false;
};

/// A model in llama.cpp's terms, without its weights and its vocabulary.
struct Description {
  Target target;
  Metadata metadata{};
  std::vector<Tensor> constants{};  ///< tensors that follow from the config
  ops::Heads heads{0, 0, 1};
  double query_factor = 1;          ///< compensates for an attention scale that the file cannot state
  double rotated_query_factor = 1;  ///< multiplies only the `rotated` values at the start of a query's head
  int64_t rotated = 0;
  int64_t layers = 0;
  int64_t experts = 0;
  bool is_70b = false;  ///< whether llama.cpp takes the model for a 70B, whose values get more bits
  std::vector<std::string> warnings{};  ///< the ways in which the engines run the model differently
};

/// Describes a model, and refuses one that llama.cpp would run differently. `stated` is its `config.json`.
Description describe(const ModelSpec& spec, const Json& stated);

/// Throws the InputError for a model with a `feature` that has no GGUF form.
[[noreturn]] void refuse(const std::string& feature);

}  // namespace prefopt::gguf
