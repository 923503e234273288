#include "data/messages.h"

#include "base/unicode.h"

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
  const Json& content = member(message, "content");
  if (content.is_array()) {
    message["content"] = join_parts(content);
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

}  // namespace prefopt
