#include "tools/tool_calls.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {

namespace {

constexpr auto kAbsent = std::string_view::npos;

std::optional<Json> try_json(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// The pieces of `text` that follow each `marker`.
std::vector<std::string_view> pieces_after(std::string_view text, std::string_view marker) {
  std::vector<std::string_view> pieces;
  for (size_t at = text.find(marker); at != kAbsent;) {
    const size_t start = at + marker.size();
    at = text.find(marker, start);
    pieces.push_back(text.substr(start, at - std::min(at, start)));
  }
  return pieces;
}

const Json& definition_of(const Json& tools, const std::string& name) {
  static const Json unknown;
  const auto found = std::ranges::find_if(
      tools, [&](const Json& tool) { return member(member(tool, "function"), "name") == name; });
  return found == tools.end() ? unknown : member(*found, "function");
}

ToolCall call_from_json(const Json& value) {
  if (!member(value, "name").is_string())
    return {.error = "the call is not a JSON object with a name and arguments"};
  ToolCall call{value["name"]};
  Json arguments = member(value, value.contains("arguments") ? "arguments" : "parameters");
  if (arguments.is_string()) arguments = try_json(json_as_text(arguments)).value_or(arguments);
  if (arguments.is_object()) call.arguments = arguments;
  if (!arguments.is_object() && !arguments.is_null()) call.error = "the arguments are not a JSON object";
  return call;
}

/// Reads an XML parameter. The tool's schema tells a text from a value of another type.
Json xml_value(std::string_view text, const Json& schema) {
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (text.ends_with('\n')) text.remove_suffix(1);
  const auto allows_text = [](const Json& each) {
    return std::ranges::count(member(each, "type"), Json("string")) > 0;
  };
  if (allows_text(schema) || std::ranges::any_of(member(schema, "anyOf"), allows_text)) return text;
  const std::string_view word = trim(text);
  return try_json(word == "True"    ? "true"
                  : word == "False" ? "false"
                  : word == "None"  ? "null"
                                    : word)
      .value_or(text);
}

ToolCall call_from_xml(std::string_view text, const Json& tools) {
  const std::vector<std::string_view> functions = pieces_after(text, "<function=");
  if (functions.size() != 1 || !trim(text).ends_with("</function>"))
    return {.error = "the call is not one <function=NAME> element"};
  ToolCall call{std::string(functions[0].substr(0, functions[0].find('>')))};
  const Json& properties = member(member(definition_of(tools, call.name), "parameters"), "properties");
  for (const std::string_view parameter : pieces_after(functions[0], "<parameter=")) {
    const size_t start = parameter.find('>'), end = parameter.rfind("</parameter>");
    if (end == kAbsent || start > end)
      return {.name = call.name, .error = "a <parameter=NAME> element is not closed"};
    const std::string key(parameter.substr(0, start));
    call.arguments[key] = xml_value(parameter.substr(start + 1, end - start - 1), member(properties, key));
  }
  return call;
}

/// Adds the calls in the text after one marker.
void add_calls(CallForm form, std::string_view piece, const Json& tools, std::vector<ToolCall>& calls) {
  if (form == CallForm::hermes || form == CallForm::xml) {
    const size_t end = piece.rfind("</tool_call>");
    calls.push_back(end == kAbsent ? ToolCall{.error = "the call does not end in </tool_call>"}
                    : form == CallForm::xml
                        ? call_from_xml(piece.substr(0, end), tools)
                        : call_from_json(try_json(piece.substr(0, end)).value_or(Json())));
    return;
  }
  if (form == CallForm::harmony) {
    const std::vector<std::string_view> bodies = pieces_after(piece, "<|message|>");
    calls.push_back(call_from_json({{"name", piece.substr(0, piece.find_first_of(" <"))},
                                    {"arguments", bodies.empty() ? "" : bodies[0]}}));
    return;
  }
  constexpr std::string_view kArguments = "[ARGS]";
  if (const size_t at = piece.find(kArguments); form == CallForm::mistral && at != kAbsent) {
    calls.push_back(call_from_json({{"name", trim(piece.substr(0, std::min(at, piece.find("[CALL_ID]"))))},
                                    {"arguments", piece.substr(at + kArguments.size())}}));
    return;
  }
  const Json value = try_json(piece.substr(0, piece.rfind("<|/tool_call|>"))).value_or(Json());
  for (const Json& each : value.is_array() && !value.empty() ? value : Json::array({value}))
    calls.push_back(call_from_json(each));
}

ParsedTurn find_calls(CallForm form, std::string_view reply, const Json& tools) {
  if (form == CallForm::llama) {
    const std::vector<std::string_view> tagged = pieces_after(reply, "<|python_tag|>");
    const std::string_view text = trim(tagged.empty() ? reply : tagged[0]);
    // An answer may be JSON too, so a call is known by its keys.
    const bool is_call = !tagged.empty() || (text.starts_with('{') && text.find("\"name\"") != kAbsent &&
                                             text.find("\"parameters\"") != kAbsent);
    return is_call ? ParsedTurn{"", {call_from_json(try_json(text).value_or(Json()))}}
                   : ParsedTurn{std::string(reply), {}};
  }
  const std::string_view marker = form == CallForm::mistral   ? "[TOOL_CALLS]"
                                  : form == CallForm::harmony ? kRecipient
                                  : form == CallForm::granite ? "<|tool_call|>"
                                                              : "<tool_call>";
  ParsedTurn turn{std::string(trim_end(reply.substr(0, reply.find(marker)))), {}};
  for (const std::string_view piece : pieces_after(reply, marker)) add_calls(form, piece, tools, turn.calls);
  if (form == CallForm::harmony && !turn.calls.empty())
    turn.content.clear();  // Only a header precedes a call.
  return turn;
}

}  // namespace

ParsedTurn parse_calls(CallForm form, std::string_view reply, const Json& tools) {
  constexpr size_t kMostCalls = 16;
  ParsedTurn turn = find_calls(form, reply, tools);
  if (turn.calls.size() > kMostCalls)
    turn.calls = {{.error = fmt::format("a turn may have at most {} calls", kMostCalls)}};
  std::vector<std::string> names;
  for (const Json& tool : tools) names.push_back(json_as_text(member(member(tool, "function"), "name")));
  for (ToolCall& call : turn.calls) {
    if (call.error.empty() && std::ranges::count(names, call.name) == 0)
      call.error = fmt::format("there is no tool \"{}\"; the tools are {}", excerpt(call.name),
                               fmt::join(names, ", "));
  }
  return turn;
}

Json exchange_messages(const ParsedTurn& turn, const std::vector<ToolResult>& results) {
  Json messages = Json::array({make_message("assistant", turn.content)});
  for (size_t index = 0; const ToolCall& call : turn.calls) {
    // Mistral's templates want an id of nine letters and digits.
    const std::string id = fmt::format("call{:05}", index), name = call.name.empty() ? "unknown" : call.name;
    messages[0]["tool_calls"].push_back(
        {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", call.arguments}}}});
    messages.push_back(
        {{"role", "tool"}, {"tool_call_id", id}, {"name", name}, {"content", results.at(index++).text}});
  }
  return messages;
}

std::string bounded(std::string_view text, size_t bytes) {
  constexpr std::string_view kMark = " [cut]";
  if (text.size() <= bytes) return std::string(text);
  text = text.substr(0, bytes - std::min(bytes, kMark.size()));
  return std::string(text.substr(0, text.size() - unfinished_bytes(text))).append(kMark);
}

}  // namespace prefopt
