#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/json/json.h"

namespace prefopt {

Json make_message(const std::string& role, const Json& content);

/// Converts one message or several, as any known tool writes them, to a list of `{role, content}` with text
/// content. Tool calls get OpenAI's form with parsed arguments, an assistant's turn has a `weight` unless
/// that is 1, and nulls are removed. Other keys are kept.
Json parse_messages(const Json& value);
/// Converts a list of tools' definitions to OpenAI's form. A bare schema is left as it is unless `wraps`.
Json parse_tools(const Json& value, bool wraps);
/// Removes the null members of objects, at any depth.
Json without_nulls(Json value);

/// Parses a text that is plainly a serialised list of messages or, with `single`, one message.
std::optional<Json> messages_in_text(std::string_view text, bool single);

/// Whether a prompt is a run of "Human:" and "Assistant:" turns that ends where the assistant is to speak.
bool is_transcript(const std::string& prompt);
/// Parses a transcript. Text before the first turn is a system message; one speaker's adjacent turns merge.
Json parse_transcript(const std::string& text);

/// The content of a string, or any other value as JSON.
std::string json_as_text(const Json& value);
/// The text of a number that stands where text is expected.
std::string number_as_text(const Json& number);

/// Reads a number as as_number() does, and also accepts a decimal comma and a percentage.
std::optional<double> as_written_number(const Json& value);

/// A message without its metadata, such as a count of tokens.
Json without_metadata(const Json& message);
/// Whether two messages say the same, in any order of their keys.
inline bool same_message(const Json& a, const Json& b) {
  return a == b || LargeJson(without_metadata(a)) == LargeJson(without_metadata(b));
}

inline bool has_role(const Json& message, const char* role) { return message.at("role") == role; }
bool has_known_role(const Json& message);
inline const std::string& content_of(const Json& message) {
  return message.at("content").get_ref<const std::string&>();
}

/// The factor on the log-probs of a turn's tokens. Only the assistant's turns have any weight.
inline double weight_of(const Json& message) {
  return has_role(message, "assistant") ? member_or(message, "weight", 1.0) : 0;
}

/// The keys under which a message may hold the assistant's reasoning.
inline constexpr std::array kReasoningKeys{"reasoning_content", "reasoning", "thinking"};
inline constexpr std::string_view kStartOfReasoning = "<think>";
inline constexpr std::string_view kEndOfReasoning = "</think>";

/// A turn that a model wrote, split at the end of its reasoning.
struct SplitTurn {
  std::string_view reasoning;  ///< without its tags
  std::string_view reply;      ///< empty if the reasoning never ends
};
/// The starts of gpt-oss's channels for its reasoning and its reply, and the start of a call's recipient.
inline constexpr std::string_view kAnalysisChannel = "<|channel|>analysis";
inline constexpr std::string_view kFinalChannel = "<|channel|>final";
inline constexpr std::string_view kRecipient = " to=functions.";

/// Splits a turn by its tags or its channels. `starts_in_reasoning` is set if its prompt has opened the
/// reasoning.
SplitTurn split_reasoning(std::string_view text, bool starts_in_reasoning);

/// A finite number, or a text that spells one.
std::optional<double> as_number(const Json& value);

}  // namespace prefopt
