#include "data/encode/render_check.h"

#include <algorithm>

#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

/// The start of every mark. Digits pass through a template's filters unchanged.
constexpr std::string_view kMarkStart = "9160378255014";
constexpr size_t kMarkDigits = 8;

struct Piece {
  enum class Kind : uint8_t { text, reasoning, call, tool };

  Kind kind;
  size_t message;
};

class Marker {
 public:
  void mark_message(Json& message, size_t index) {
    using enum Piece::Kind;
    auto& content = message["content"].get_ref<std::string&>();
    const size_t end = has_role(message, "assistant") ? content.find(kEndOfReasoning) : std::string::npos;
    if (!trim(end == std::string::npos ? content : content.substr(end + kEndOfReasoning.size())).empty()) {
      content = (end == std::string::npos ? next(text, index) : "") + content + next(text, index);
    }
    if (end != std::string::npos && !trim(replace_all(content.substr(0, end), "<think>", "")).empty())
      content.insert(end, next(reasoning, index));
    for (const char* key : kReasoningKeys) append(message, key, reasoning, index);
    append(message, "function_calls", call, index);
    if (!message.contains("tool_calls")) return;
    for (Json& each : message["tool_calls"]) {
      Json& function = each["function"];
      append(function, "name", call, index);
      append(function, "arguments", call, index);
      if (Json& arguments = function["arguments"]; arguments.is_object() && !arguments.empty())
        arguments["mark"] = next(call, index);
    }
  }

  void mark_tool(Json& tool) {
    append(member(tool, "function").is_object() ? tool["function"] : tool, "name", Piece::Kind::tool, 0);
  }

  [[nodiscard]] std::vector<Piece> missing_from(std::string_view render) const {
    std::set<std::string_view> found;
    for (size_t at = 0; (at = find_text(render, kMarkStart, at)) != std::string_view::npos;)
      found.insert(render.substr(at += kMarkStart.size(), kMarkDigits));
    std::vector<Piece> missing;
    for (size_t number = 0; number < pieces_.size(); ++number) {
      if (!found.contains(digits_of(number))) missing.push_back(pieces_[number]);
    }
    return missing;
  }

 private:
  static std::string digits_of(size_t number) { return fmt::format("{:0{}}", number, kMarkDigits); }

  std::string next(Piece::Kind kind, size_t message) {
    pieces_.push_back({kind, message});
    return std::string(kMarkStart) + digits_of(pieces_.size() - 1);
  }

  void append(Json& object, const char* key, Piece::Kind kind, size_t message) {
    if (const Json& value = member(object, key);
        value.is_string() && !trim(value.get_ref<const std::string&>()).empty())
      object[key].get_ref<std::string&>() += next(kind, message);
  }

  std::vector<Piece> pieces_;
};

}  // namespace

void check_render(const Render& render, Json messages, Json variables, size_t first, size_t first_answer,
                  RowFindings& findings) {
  Marker marker;
  for (size_t index = first; index < messages.size(); ++index) {
    const bool is_null = messages[index]["content"].is_null();
    if (is_null) messages[index]["content"] = "";
    marker.mark_message(messages[index], index);
    if (is_null) messages[index]["content"] = nullptr;
  }
  if (first == 0 && variables.contains("tools")) {
    for (Json& tool : variables["tools"]) marker.mark_tool(tool);
  }
  constexpr std::string_view kOtherTemplate = "name another template in model.chat_template";
  for (const auto& [kind, index] : marker.missing_from(render(messages, variables))) {
    if (kind == Piece::Kind::tool) {
      findings.ignore("tools", Hint::unprinted);
    } else if (kind == Piece::Kind::reasoning && index < first_answer) {
      findings.notes.insert(Note::earlier_reasoning);
    } else if (kind == Piece::Kind::reasoning) {
      throw DroppedByTemplate(
          "the chat template drops the reasoning of message {}; write it into the content between <think> "
          "and </think>, or remove it, or {}",
          index + 1, kOtherTemplate);
    } else if (kind == Piece::Kind::call && !has_role(messages[index], "assistant")) {
      throw InputError("message {} has tool calls, but its role is {}; give it the role assistant", index + 1,
                       excerpt(dump_json(messages[index]["role"])));
    } else if (kind == Piece::Kind::call) {
      throw DroppedByTemplate(
          "the chat template prints no tool calls, or not all of that in message {}; write the calls into "
          "the content, or {}",
          index + 1, kOtherTemplate);
    } else {
      const Json& message = messages[index];
      const bool is_usual = has_role(message, "system") || has_role(message, "user") ||
                            has_role(message, "assistant") || has_role(message, "tool");
      throw DroppedByTemplate("the chat template drops the text of message {}, whose role is {}; {}, or {}",
                              index + 1, excerpt(dump_json(message["role"])),
                              is_usual ? "move that text into a turn that the template prints"
                                       : "use the roles system, user, assistant and tool",
                              kOtherTemplate);
    }
  }
}

}  // namespace prefopt
