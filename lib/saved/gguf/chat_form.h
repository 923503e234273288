#pragma once

#include "data/text/tokenizer.h"

namespace prefopt::gguf {

/// A conversation of so many user turns that awaits an answer, as the model's template prints it. Empty if
/// there is no template, or if it refuses such a conversation.
std::string sample_chat(const Tokenizer& tokenizer, int user_turns, bool has_system);

/// Whether both plain texts and chats start with the BOS. llama.cpp and Ollama then add it themselves.
bool starts_with_bos(const Tokenizer& tokenizer);

/// A template in Go's syntax, for Ollama, that prints plain conversations as the model's own does. Nothing if
/// the model's own is of no known form.
std::optional<std::string> go_template(const Tokenizer& tokenizer);

}  // namespace prefopt::gguf
