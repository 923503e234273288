#pragma once

#include "data/text/tokenizer.h"
#include "saved/gguf/file.h"

namespace prefopt::gguf {

/// llama.cpp's `llama_token_type`.
enum TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

inline constexpr const char* kTokensKey = "tokenizer.ggml.tokens";
inline constexpr const char* kTokenTypesKey = "tokenizer.ggml.token_type";
inline constexpr const char* kMergesKey = "tokenizer.ggml.merges";

/// Returns the `tokenizer.*` keys for a model with `size` rows of embeddings and the stop tokens `stops`.
/// Refuses a tokenizer for which llama.cpp would give other ids.
Metadata describe_vocabulary(const Tokenizer& tokenizer, int64_t size, TokenSpan stops);

}  // namespace prefopt::gguf
