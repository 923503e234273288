#pragma once

#include "data/text/tokenizer.h"

namespace prefopt::gguf {

/// Renders a sample conversation of `user_turns` user turns that awaits an answer. Returns an empty string if
/// there is no template, or if the template refuses the conversation.
std::string sample_chat(const Tokenizer& tokenizer, int user_turns, bool has_system,
                        const Json& variables = Json::object());

/// Whether both plain texts and chats start with the BOS. llama.cpp and Ollama then add it themselves.
bool starts_with_bos(const Tokenizer& tokenizer);

/// Whether the template has a switch for thinking, which is off by default.
bool has_thinking_off(const Tokenizer& tokenizer);

}  // namespace prefopt::gguf
