#pragma once

#include "data/text/tokenizer.h"

namespace prefopt::gguf {

/// Returns the first lines of the Modelfile that prefopt writes for the GGUF file `file_name`.
std::string modelfile_heading(const std::string& file_name);

/// Ollama's Modelfile for a GGUF file beside it. `generation` is the model's `generation_config.json`.
std::string modelfile(const std::string& file_name, const Tokenizer& tokenizer, TokenSpan stops,
                      const Json& generation, std::string_view architecture);

}  // namespace prefopt::gguf
