#include "saved/gguf/go_template.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "base/embedded.h"
#include "base/text/unicode.h"
#include "data/rows/messages.h"
#include "saved/gguf/chat_pieces.h"
#include "saved/gguf/sample_chat.h"

namespace prefopt::gguf {
namespace {

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// Returns the Go actions that print a piece with no list in it.
std::string actions_for(std::string_view text) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  const std::string today = fmt::format("{:%F}", *localtime_r(&now, &local));
  const std::array<std::pair<std::string_view, std::string_view>, 9> fields{{
      {marker::kSystem, "$.System"},
      {marker::kContent, "$message.Content"},
      {marker::kThinking, "$message.Thinking"},
      {marker::kResult, "$message.Content"},
      {marker::kJsonResult, R"(template "tojson" $message.Content)"},
      {marker::kCallName, "$name"},
      {marker::kJsonArguments, R"(template "tojson" .Function.Arguments)"},
      {marker::kXmlArguments, R"(template "xml_arguments" .Function.Arguments)"},
      {today, "currentDate"},
  }};
  for (const auto& [word, field] : fields) {
    if (const size_t at = text.find(word); at != std::string_view::npos)
      return fmt::format("{}{{{{ {} }}}}{}", actions_for(text.substr(0, at)), field,
                         actions_for(text.substr(at + word.size())));
  }
  if (text.empty()) return "";
  // A JSON string is also a Go string. From 0.30 on, Ollama prefers the model's own template unless it finds
  // one of these two words here, so they are spelt with an escape.
  std::string literal = replace_all(dump_json(std::string(text)), "tool_response", R"(tool\x5fresponse)");
  return fmt::format("{{{{ {} }}}}", replace_all(literal, "TOOL_RESULTS", R"(TOOL\x5fRESULTS)"));
}

class GoWriter {
 public:
  /// Ollama turns thinking on wherever a template has it, so one that is off by default must not have it.
  GoWriter(const ChatPieces& pieces, bool may_think)
      : pieces_(pieces), has_tools_(pieces.add_up(true)), between_calls_(pieces.between_calls()) {
    const std::string prompt = pieces.piece({.previous = Turn::user}).value_or("");
    thinks_ = may_think && pieces.chat().mentions("think") && !has(prompt, kEndOfReasoning);
  }

  [[nodiscard]] GoTemplate write() const {
    const std::string call =
        has_tools_ ? pieces_.piece({Turn::call, Turn::user, true, false, false, true}).value_or("") : "";
    std::string text =
        has_tools_ ? std::string(trim(embedded_file("lib/saved/gguf/helpers.gotmpl"))) + "\n" : "";
    text += tags_for_ollama(call);
    text += fmt::format(R"({{{{- $last_user := -1 }}}}{{{{ $previous := "none" }}}}{{{{ $name := "" }}}}
{{{{- range $i, $message := .Messages }}}}{{{{ if eq .Role "user" }}}}{{{{ $last_user = $i }}}}{{{{ end }}}}{{{{ end }}}}
{{{{- range $i, $message := .Messages }}}}{{{{ if ne .Role "system" }}}}
  {{{{- $turn := "result" }}}}{{{{ if eq .Role "user" }}}}{{{{ $turn = "user" }}}}{{{{ else if $message.ToolCalls }}}}{{{{ $turn = "call" }}}}{{{{ else if eq .Role "assistant" }}}}{{{{ $turn = "answer" }}}}{{{{ end }}}}{}
  {{{{- $previous = $turn }}}}
{{{{- end }}}}{{{{ end }}}}
{{{{- if eq $previous "user" "result" }}}}{}
{{{{- end }}}})",
                        branch({}, 0).value_or(""), branch({}, 1).value_or(""));
    const char* xml_parser = thinks_ ? "qwen3.5" : "qwen3-coder";
    return {text, has(call, marker::kXmlArguments) ? xml_parser : "",
            !has_tools_ && pieces_.chat().mentions("tools")};
  }

 private:
  /// One value of one of a key's fields, with the Go condition that tests for it.
  using Case = std::pair<PieceKey, std::string>;
  static constexpr int kFields = 8;

  /// Ollama learns the tags of calls and of thinking from the form of a template, so this is never printed.
  [[nodiscard]] std::string tags_for_ollama(const std::string& call) const {
    std::string tags;
    for (const char* tag : {"<tool_call>", "[TOOL_CALLS]", "<|tool_call|>"}) {
      if (has(call, tag)) tags = fmt::format("{{{{ if .ToolCalls }}}}{}{{{{ end }}}}", tag);
    }
    if (thinks_)
      tags += fmt::format("{{{{ if .Thinking }}}}{}{{{{ .Thinking }}}}{}{{{{ end }}}}", kStartOfReasoning,
                          kEndOfReasoning);
    return tags.empty()
               ? ""
               : fmt::format("{{{{- if false }}}}{{{{ range .Messages }}}}{}{{{{ end }}}}{{{{ end }}}}\n",
                             tags);
  }

  [[nodiscard]] std::vector<Case> cases_of(PieceKey key, int field) const {
    std::vector<Case> cases;
    if (field < 2) {
      constexpr std::array kNames{"none", "user", "answer", "call", "result"};
      for (size_t turn = field == 0 ? 1 : 0; turn < (has_tools_ ? kNames.size() : 3); ++turn) {
        (field == 0 ? key.turn : key.previous) = static_cast<Turn>(turn);
        cases.emplace_back(
            key, fmt::format(R"((eq {} "{}"))", field == 0 ? "$turn" : "$previous", kNames.at(turn)));
      }
      return cases;
    }
    const std::array<std::tuple<bool*, const char*, bool>, kFields - 2> flags{{
        {&key.is_current, "(ge $i $last_user)", true},
        {&key.has_thinking, "$message.Thinking", true},
        {&key.has_content, "$message.Content", true},
        {&key.has_tools, "$.Tools", has_tools_},
        {&key.has_system, "$.System", true},
        {&key.thinking_is_off, "(and $.IsThinkSet (not $.Think))", thinks_},
    }};
    const auto [flag, condition, can_be_set] = flags.at(field - 2);
    *flag = true;
    if (can_be_set) cases.emplace_back(key, condition);
    *flag = false;
    cases.emplace_back(key, "");
    return cases;
  }

  /// Returns the actions for all keys that share the fields before `field`, with a test only where they
  /// differ.
  [[nodiscard]] std::optional<std::string> branch(const PieceKey& key, int field) const {
    if (field == kFields) {
      const std::optional<std::string> piece = pieces_.piece(key);
      return piece ? std::optional(actions_with_lists(*piece, key.turn)) : std::nullopt;
    }
    std::vector<std::pair<std::string, std::vector<std::string>>> bodies;
    for (const auto& [each, condition] : cases_of(key, field)) {
      const std::optional<std::string> body = branch(each, field + 1);
      if (!body) continue;
      auto same = std::ranges::find(bodies, *body, [](const auto& entry) { return entry.first; });
      (same == bodies.end() ? bodies.emplace_back(*body, 0) : *same).second.push_back(condition);
    }
    if (bodies.size() < 2) return bodies.empty() ? std::nullopt : std::optional(bodies[0].first);
    const std::string line = "\n" + std::string(static_cast<size_t>(field) + 2, ' ');
    std::string text;
    for (const auto& [body, conditions] : std::span(bodies).first(bodies.size() - 1))
      text += fmt::format("{}{{{{- {}if or {} }}}}{}", line, text.empty() ? "" : "else ",
                          fmt::join(conditions, " "), body);
    return fmt::format("{0}{1}{{{{- else }}}}{2}{1}{{{{- end }}}}", text, line, bodies.back().first);
  }

  /// Returns the actions for a piece, with a loop over any tools and over any calls.
  [[nodiscard]] std::string actions_with_lists(std::string_view piece, Turn turn) const {
    for (const auto& [word, helper] :
         {std::pair{marker::kJsonTool, "json_tool"}, {marker::kTypeScriptTool, "typescript_tool"}}) {
      const size_t first = piece.find(word), second = piece.rfind(word);
      if (first == second) continue;
      return fmt::format(
          R"({}{{{{ range $j, $tool := $.Tools }}}}{{{{ if $j }}}}{}{{{{ end }}}}{{{{ template "{}" .Function }}}}{{{{ end }}}}{})",
          actions_for(piece.substr(0, first)),
          actions_for(piece.substr(first + word.size(), second - first - word.size())), helper,
          actions_with_lists(piece.substr(second + word.size()), turn));
    }
    const size_t name = piece.find(marker::kCallName);
    if (turn != Turn::call || name == std::string_view::npos) return actions_for(piece);
    return fmt::format(
        "{}{{{{ range $j, $call := {} }}}}{{{{ $name = .Function.Name }}}}{{{{ if $j }}}}{}{{{{ end "
        "}}}}{}{{{{ end }}}}",
        actions_for(piece.substr(0, name)),
        between_calls_ ? "$message.ToolCalls" : "slice $message.ToolCalls 0 1",
        actions_for(between_calls_.value_or("")), actions_for(piece.substr(name)));
  }

  const ChatPieces& pieces_;
  bool has_tools_;
  std::optional<std::string> between_calls_;
  bool thinks_ = false;
};

}  // namespace

std::optional<GoTemplate> go_template(const Tokenizer& tokenizer) {
  if (!tokenizer.has_chat_template()) return GoTemplate{"{{ .Prompt }}"};
  const ChatPieces pieces(tokenizer);
  return pieces.add_up(false) ? std::optional(GoWriter(pieces, !has_thinking_off(tokenizer)).write())
                              : std::nullopt;
}

}  // namespace prefopt::gguf
