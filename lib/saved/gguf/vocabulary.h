#pragma once

#include "data/text/tokenizer.h"
#include "saved/gguf/writer.h"

namespace prefopt::gguf {

/// Returns the `tokenizer.*` keys for a model with `size` rows of embeddings and the stop tokens `stops`.
/// Refuses a tokenizer for which llama.cpp would give other ids.
Metadata describe_vocabulary(const Tokenizer& tokenizer, int64_t size, TokenSpan stops);

}  // namespace prefopt::gguf
