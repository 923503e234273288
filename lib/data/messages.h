#pragma once

#include <optional>
#include <string>

#include "base/json.h"

namespace prefopt {

Json make_message(const std::string& role, const Json& content);

/// Converts one message or several to a list of `{role, content}` with text content. Other keys are kept.
Json parse_messages(const Json& value);

/// Parses a text that is plainly a serialised list of messages or, with `single`, one message.
std::optional<Json> messages_in_text(std::string_view text, bool single);

/// Whether a prompt is a run of "Human:" and "Assistant:" turns that ends where the assistant is to speak.
bool is_transcript(const std::string& prompt);
/// Parses a transcript. Text before the first turn is a system message; one speaker's adjacent turns merge.
Json parse_transcript(const std::string& text);

/// The text of a number that stands where text is expected.
std::string number_as_text(const Json& number);

/// Whether two messages are equal, whatever the order of their keys.
inline bool same_message(const Json& a, const Json& b) { return a == b || LargeJson(a) == LargeJson(b); }

inline bool has_role(const Json& message, const char* role) { return message.at("role") == role; }

}  // namespace prefopt
