#pragma once

#include "data/text/tokenizer.h"

namespace prefopt::gguf {

/// A chat template as Ollama takes it.
struct GoTemplate {
  std::string text;
  std::string parser{};      ///< Ollama's parser of the answers, if its default one does not serve
  bool lacks_tools = false;  ///< whether the model's template has tools, and this one has none
};

/// Returns a Go template that prints conversations as the model's template does. Returns nothing if the
/// model's template has no known form.
std::optional<GoTemplate> go_template(const Tokenizer& tokenizer);

}  // namespace prefopt::gguf
