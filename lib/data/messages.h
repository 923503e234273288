#pragma once

#include <optional>
#include <string>

#include "base/json.h"

namespace prefopt {

Json make_message(const std::string& role, const Json& content);

/// A message or a list of them, as a list of `{role, content}` with text for content. Other keys are kept.
Json parse_messages(const Json& value);

/// The same from a text that is plainly a list of messages written out, or with `single` also one message.
std::optional<Json> messages_in_text(std::string_view text, bool single);

/// Whether a prompt is a run of "Human:" and "Assistant:" turns that ends where the assistant is to speak.
bool is_transcript(const std::string& prompt);
/// Text before the first turn is a system message, and neighbouring turns of one speaker are one message.
Json parse_transcript(const std::string& text);

/// A number that stands where text is expected.
std::string number_as_text(const Json& number);

/// Equal whatever the order of their keys.
inline bool same_message(const Json& a, const Json& b) { return a == b || LargeJson(a) == LargeJson(b); }

inline bool has_role(const Json& message, const char* role) { return message.at("role") == role; }

}  // namespace prefopt
