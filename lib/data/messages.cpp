#include "data/messages.h"

#include <algorithm>

#include "base/unicode.h"
#include "data/common_prompt.h"

namespace prefopt {
namespace {

Json from_sharegpt(const Json& turn) {
  auto role = member_or<std::string>(turn, "from", "");
  if (role == "human") role = "user";
  if (role == "gpt") role = "assistant";
  if (role != "user" && role != "assistant" && role != "system") {
    throw InputError("\"from\" is \"{}\"; expected human, gpt or system", excerpt(role));
  }
  return make_message(role, member(turn, "value"));
}

std::string join_parts(const Json& parts) {
  std::string text;
  for (const Json& part : parts) {
    if (member(part, "type") != "text" || !member(part, "text").is_string()) {
      throw InputError("the content has a part that is not text: {}", excerpt(dump_json(part)));
    }
    text += part["text"].get<std::string>();
  }
  return text;
}

Json parse_message(const Json& value) {
  Json message = value.contains("from") && !value.contains("role") ? from_sharegpt(value) : value;
  if (!member(message, "role").is_string()) {
    throw InputError("expected {{\"role\": ..., \"content\": ...}}, found {}", excerpt(dump_json(value)));
  }
  if (has_role(message, "human")) message["role"] = "user";
  if (has_role(message, "gpt")) message["role"] = "assistant";
  const Json& content = member(message, "content");
  if (content.is_array()) {
    message["content"] = join_parts(content);
  } else if (content.is_number()) {
    message["content"] = number_as_text(content);
  } else if (!content.is_string() && !(content.is_null() && member(message, "tool_calls").is_array())) {
    throw InputError("the content is {}; expected text", excerpt(dump_json(content)));
  }
  return message;
}

}  // namespace

Json make_message(const std::string& role, const Json& content) {
  return {{"role", role}, {"content", content}};
}

Json parse_messages(const Json& value) {
  Json messages = Json::array();
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    messages.push_back(
        at_place(fmt::format("message {}", messages.size() + 1), [&] { return parse_message(item); }));
  }
  return messages;
}

std::optional<Json> messages_in_text(std::string_view text, bool single) {
  text = trim(text);
  const bool is_list = text.starts_with('[') && text.ends_with(']');
  const std::string_view first = is_list ? trim_start(text.substr(1)) : text;
  if (!first.starts_with('{') || !(is_list || single)) return std::nullopt;
  for (const char* speaker : {"'role': 'user'", "'role': 'assistant'", "'from': 'human'", "'from': 'gpt'"}) {
    if (first.starts_with("{'") && text.find(speaker) != std::string_view::npos)
      throw InputError(
          "these are messages as Python prints them; write them with json.dumps, or use JSONL or Parquet");
  }
  try {
    Json messages = parse_messages(parse_json(text));
    const bool plain = std::ranges::all_of(messages, [](const Json& message) {
      return has_role(message, "user") || has_role(message, "assistant") || has_role(message, "system") ||
             has_role(message, "tool");
    });
    return plain ? std::optional(std::move(messages)) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // Other JSON, or invalid JSON, is ordinary text.
  }
}

bool is_transcript(const std::string& prompt) {
  return trim_end(prompt).ends_with(kAssistantTurn) &&
         ("\n\n" + prompt).find(kHumanTurn) != std::string::npos;
}

Json parse_transcript(const std::string& text) {
  const std::string whole = "\n\n" + text;
  Json messages = Json::array();
  const char* role = "system";
  size_t human = whole.find(kHumanTurn);
  size_t assistant = whole.find(kAssistantTurn);
  for (size_t begin = 0;;) {
    const size_t end = std::min(human, assistant);
    const std::string content(trim(std::string_view(whole).substr(begin, end - begin)));
    if (!messages.empty() && has_role(messages.back(), role)) {
      auto& before = messages.back()["content"].get_ref<std::string&>();
      before += (before.empty() || content.empty() ? "" : "\n\n") + content;
    } else if (begin > 0 || !content.empty()) {
      messages.push_back(make_message(role, content));
    }
    if (end == std::string::npos) return messages;
    const bool by_human = end == human;
    const std::string_view marker = by_human ? kHumanTurn : kAssistantTurn;
    role = by_human ? "user" : "assistant";
    begin = end + marker.size();
    (by_human ? human : assistant) = whole.find(marker, begin);
  }
}

std::string number_as_text(const Json& number) {
  return number.is_number_float() ? fmt::format("{}", number.get<double>()) : number.dump();
}

}  // namespace prefopt
