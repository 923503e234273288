#include "data/rows/messages.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/json/json_builder.h"
#include "base/text/unicode.h"
#include "data/rows/prompt_boundary.h"

namespace prefopt {
namespace {

/// The usual names of the roles, each with its name in templates. `call` is a turn of tool calls as JSON.
constexpr auto kRoles = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"user", "user"},
    {"human", "user"},
    {"prompter", "user"},
    {"assistant", "assistant"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"model", "assistant"},
    {"bot", "assistant"},
    {"chatbot", "assistant"},
    {"ai", "assistant"},
    {"system", "system"},
    {"tool", "tool"},
    {"observation", "tool"},
    {"function", "tool"},
    {"function_response", "tool"},
    {"tool_response", "tool"},
    {"function_call", "call"},
    {"tool_call", "call"},
    // Some templates know these, and the others get `system` or `tool` when the row is rendered.
    {"developer", "developer"},
    {"environment", "environment"},
    {"ipython", "ipython"},
});

/// Removes and returns the first of the members `keys` that is not null.
Json take(Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (member(object, key).is_null()) continue;
    Json value = std::move(object[key]);
    object.erase(key);
    return value;
  }
  return nullptr;
}

/// Parses a call's arguments, even if they were serialised twice. A model's own broken JSON stays text.
Json parse_arguments(Json arguments) {
  if (!arguments.is_string()) return arguments.is_null() ? Json::object() : arguments;
  try {
    Json parsed = trim(arguments.get_ref<const std::string&>()).empty()
                      ? Json::object()
                      : parse_json(arguments.get_ref<const std::string&>());
    if (parsed.is_string()) parsed = parse_json(parsed.get<std::string>());
    return parsed.is_object() ? parsed : arguments;
  } catch (const InputError&) {
    return arguments;
  }
}

/// Adds one call or a list of them, perhaps serialised, to a message's `tool_calls`.
void add_calls(Json& message, Json calls) {
  if (calls.is_string())
    calls = at_place("a tool call", [&] { return parse_json(calls.get<std::string>()); });
  if (calls.is_null()) return;
  for (Json& call : calls.is_array() ? calls : (calls = Json::array({calls}))) {
    if (!member(call, "name").is_string() && !member(member(call, "function"), "name").is_string())
      throw InputError("a tool call needs a \"name\" and \"arguments\", found {}", excerpt(dump_json(call)));
    if (!member(call, "function").is_object()) {
      Json function{{"name", take(call, {"name"})},
                    {"arguments", take(call, {"arguments", "args", "input", "parameters"})}};
      call["type"] = "function";
      call["function"] = std::move(function);
    }
    Json& arguments = call["function"]["arguments"];
    arguments = parse_arguments(std::move(arguments));
    message["tool_calls"].push_back(std::move(call));
  }
}

/// Adds one part of a message's content to the message. A tool's result goes into `results`.
void add_part(Json& message, Json part, Json& results) {
  const auto append = [&](const char* key, const Json& text) {
    message.emplace(key, "").first->get_ref<std::string&>() += text.get_ref<const std::string&>();
  };
  const std::string quoted = excerpt(dump_json(part));
  if (part.is_string()) part = Json{{"text", part}};
  const std::string type = member_or<std::string>(part, "type", "text");
  const Json text = take(part, {"text", "value", "thinking"});
  if (text.is_string() && (type == "reasoning" || type == "thinking" || member(part, "thought") == true)) {
    append(kReasoningKeys[0], text);
  } else if (text.is_string() && (type == "text" || type == "input_text" || type == "output_text")) {
    append("content", text);
  } else if (type == "tool_call" || type == "tool_use") {
    add_calls(message, text.is_null() ? part : text);
  } else if (Json call = take(part, {"functionCall", "function_call"}); !call.is_null()) {
    add_calls(message, std::move(call));
  } else if (const Json response = take(part, {"functionResponse", "function_response"});
             response.is_object()) {
    results.push_back(without_nulls({{"role", "tool"},
                                     {"name", member(response, "name")},
                                     {"content", json_as_text(member(response, "response"))}}));
  } else if (type == "tool_result" && member(part, "content").is_string()) {
    results.push_back(without_nulls(
        {{"role", "tool"}, {"tool_call_id", member(part, "tool_use_id")}, {"content", part["content"]}}));
  } else {
    throw InputError("the content has a part that is not text: {}", quoted);
  }
}

std::string take_role(Json& message) {
  const bool is_sharegpt = !message.contains("role") && message.contains("from");
  Json stated = take(message, {"role", "from"});
  if (stated.is_null() && message.contains("parts")) stated = "user";  // as Vertex AI reads it
  if (!stated.is_string()) return "";
  const auto& name = stated.get_ref<const std::string&>();
  const auto* known =
      std::ranges::find(kRoles, to_lower(trim(name)), [](const auto& role) { return role.first; });
  if (known != kRoles.end()) return std::string(known->second);
  if (is_sharegpt)
    throw InputError("\"from\" is \"{}\"; expected human, gpt, system, function_call or observation",
                     excerpt(name));
  return name;
}

double take_weight(Json& message) {
  double weight = 1;
  for (const char* key : {"weight", "loss_weight", "loss", "loss_scale"}) {
    const Json stated = take(message, {key});
    const auto factor = stated.is_boolean() ? std::optional(stated == true ? 1.0 : 0.0) : as_number(stated);
    if (!stated.is_null() && !(factor >= 0 && factor <= 1e6))
      throw InputError("\"{}\" is {}; expected a number from 0 to 1e6", key, excerpt(dump_json(stated)));
    weight *= factor.value_or(1);
  }
  return weight;
}

/// Adds a turn of tool calls alone. It joins the assistant's previous turn, as parallel calls do.
void add_call_turn(Json& messages, Json message, Json calls) {
  if (calls.is_string()) {
    const std::string text = calls;
    const size_t end = text.find(kEndOfReasoning);
    if (trim_start(text).starts_with("<think>") && end != std::string::npos) {
      message["content"] = text.substr(0, end + kEndOfReasoning.size());
      calls = text.substr(end + kEndOfReasoning.size());
    }
  }
  const bool joins = !messages.empty() && has_role(messages.back(), "assistant") &&
                     content_of(message).empty() && weight_of(messages.back()) == weight_of(message);
  if (!joins) messages.push_back(std::move(message));
  add_calls(messages.back(), std::move(calls));
}

void add_message(Json& messages, const Json& value) {
  // ms-swift writes an exchange as one object.
  if (value.size() == 2 && value.contains("human") && value.contains("assistant")) {
    add_message(messages, make_message("user", value["human"]));
    add_message(messages, make_message("assistant", value["assistant"]));
    return;
  }
  Json rest = without_nulls(value);
  const std::string role = value.is_object() ? take_role(rest) : "";
  if (role.empty())
    throw InputError("expected {{\"role\": ..., \"content\": ...}}, found {}", excerpt(dump_json(value)));
  const Json content = take(rest, {"content", "value", "parts", "text"});
  const double weight = take_weight(rest);
  Json message = make_message(role == "call" ? "assistant" : role, "");
  add_calls(message, take(rest, {"tool_calls"}));
  add_calls(message, take(rest, {"function_call"}));
  message.update(rest);
  if (has_role(message, "assistant") && weight != 1) message["weight"] = weight;
  if (role == "call") {
    add_call_turn(messages, std::move(message), content);
    return;
  }
  for (const char* key : kReasoningKeys) {
    if (message.contains(key) && !message[key].is_string()) throw InputError("\"{}\" must be a text", key);
  }
  const size_t count = messages.size();
  const bool says_more = message.contains("tool_calls") || message.contains("function_calls");
  const bool is_parts =
      content.is_array() && (role != "tool" || (!content.empty() && member(content[0], "type") == "text"));
  if (is_parts) {
    for (const Json& part : content) add_part(message, part, messages);
  } else if (content.is_number()) {
    message["content"] = number_as_text(content);
  } else if (content.is_string() || (role == "tool" && !content.is_null())) {
    message["content"] = json_as_text(content);
  } else if (!content.is_null() || !says_more) {
    throw InputError("the content is {}; expected text", excerpt(dump_json(content)));
  }
  if (messages.size() == count || !content_of(message).empty() || message.contains("tool_calls"))
    messages.push_back(std::move(message));
}

}  // namespace

Json make_message(const std::string& role, const Json& content) {
  return {{"role", role}, {"content", content}};
}

bool has_known_role(const Json& message) {
  constexpr std::array kKnown{"system", "developer", "user", "assistant", "tool", "environment", "ipython"};
  return std::ranges::any_of(kKnown, [&](const char* role) { return has_role(message, role); });
}

std::string json_as_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

Json without_nulls(Json value) {
  if (!value.is_structured()) return value;
  for (Json& item : value) item = without_nulls(std::move(item));
  if (value.is_array() || std::ranges::none_of(value, &Json::is_null)) return value;
  JsonMembers members;
  for (const auto& [key, item] : value.items()) {
    if (!item.is_null()) members.emplace_back(key, std::move(item));
  }
  return make_object(std::move(members));
}

Json parse_messages(const Json& value) {
  Json messages = Json::array();
  for (size_t number = 1; const Json& item : value.is_array() ? value : Json::array({value}))
    at_place(fmt::format("message {}", number++), [&] { add_message(messages, item); });
  return messages;
}

Json parse_tools(const Json& value, bool wraps) {
  Json tools = Json::array();
  const auto wrapped = [](const Json& schema) { return Json{{"type", "function"}, {"function", schema}}; };
  for (Json tool : value) {
    if (tool.is_string()) tool = parse_json(tool.get<std::string>());
    if (const Json declared = take(tool, {"functionDeclarations", "function_declarations"});
        declared.is_array()) {
      for (const Json& schema : declared) tools.push_back(wrapped(schema));
    } else {
      tools.push_back(wraps && tool.contains("name") && !tool.contains("type") ? wrapped(tool) : tool);
    }
  }
  return tools;
}

SplitTurn split_reasoning(std::string_view text, bool starts_in_reasoning) {
  if (text.starts_with("<|channel|>")) {
    constexpr auto kAbsent = std::string_view::npos;
    // A header may go on after its channel, as in `final <|constrain|>json`.
    const auto body_of = [](std::string_view message) {
      constexpr std::string_view kBody = "<|message|>";
      const size_t at = message.find(kBody);
      return at == kAbsent ? "" : message.substr(at + kBody.size());
    };
    const size_t end = text.starts_with(kAnalysisChannel) ? std::min(text.find("<|end|>"), text.size()) : 0;
    const std::string_view rest = text.substr(end), reasoning = body_of(text.substr(0, end));
    if (const size_t reply = rest.find(kFinalChannel); reply != kAbsent)
      return {reasoning, body_of(rest.substr(reply))};
    return {reasoning, rest.find(kRecipient) != kAbsent ? rest : ""};
  }
  const bool opens = trim_start(text).starts_with(kStartOfReasoning);
  const std::string_view rest = opens ? trim_start(text).substr(kStartOfReasoning.size()) : text;
  const size_t end = rest.rfind(kEndOfReasoning);
  if (end != std::string_view::npos)
    return {trim(rest.substr(0, end)), trim_start(rest.substr(end + kEndOfReasoning.size()))};
  return opens || starts_in_reasoning ? SplitTurn{trim(rest), {}} : SplitTurn{{}, text};
}

std::optional<double> as_number(const Json& value) {
  double number = NAN;
  if (value.is_number()) number = value.get<double>();
  if (value.is_string()) {
    const std::string_view text = trim(value.get_ref<const std::string&>());
    const char* const end = std::to_address(text.end());
    if (std::from_chars(std::to_address(text.begin()), end, number).ptr != end) return std::nullopt;
  }
  return std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::optional<double> as_written_number(const Json& value) {
  const std::string_view text = value.is_string() ? trim(value.get_ref<const std::string&>()) : "";
  if (text.ends_with('%') && text.find('%') + 1 == text.size()) {
    const auto percent = as_written_number(text.substr(0, text.size() - 1));
    return percent ? std::optional(*percent / 100) : std::nullopt;
  }
  const size_t comma = text.find(',');
  // "1,000" may be one or a thousand.
  const bool is_decimal =
      comma != std::string_view::npos && (text.size() - comma != 4 || text.starts_with("0,"));
  return as_number(is_decimal ? Json(replace_all(text, ",", ".")) : value);
}

Json without_metadata(const Json& message) {
  Json said = Json::object();
  for (const auto& [key, value] : message.items()) {
    const bool is_said =
        key == "role" || key == "content" || key == "name" || key == "tool_calls" || key == "function_calls";
    if (is_said || std::ranges::count(kReasoningKeys, key) > 0) said[key] = value;
  }
  return said;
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
    const Json stated = parse_json(text);
    const Json& opening = stated.is_array() ? stated[0] : stated;
    if (!opening.contains("role") && !opening.contains("from")) return std::nullopt;
    Json messages = parse_messages(stated);
    return std::ranges::all_of(messages, has_known_role) ? std::optional(std::move(messages)) : std::nullopt;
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
