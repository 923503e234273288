#pragma once

#include "data/text/tokenizer.h"
#include "saved/gguf/writer.h"

namespace prefopt::gguf {

/// The `tokenizer.*` keys for a model with `size` rows of embeddings, which ends its answers with `stops`.
/// Refuses a tokenizer whose ids llama.cpp would not give.
Metadata describe_vocabulary(const Tokenizer& tokenizer, int64_t size, TokenSpan stops);

}  // namespace prefopt::gguf
