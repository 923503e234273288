#include "tools/tool_template.h"

#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "base/text/unicode.h"
#include "data/encode/special_tokens.h"
#include "data/rows/messages.h"

namespace prefopt {

namespace {

constexpr const char* kOtherTemplate =
    "use another model, or name a template that has tools in model.chat_template";
constexpr const char* kProbeResult = "probe_result";

Json conversation_of(const ParsedTurn& turn, const std::vector<ToolResult>& results) {
  Json messages = exchange_messages({"", turn.calls}, results);
  messages.insert(messages.begin(), make_message("user", "Go on."));
  return messages;
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// Recognises the form of calls in a rendered conversation that has one. Some templates print no calls, and
/// only describe the form to the model.
CallForm form_in(std::string_view text) {
  for (const auto& [marker, name] : {std::pair{"<|tool_call>", "Gemma 4's form, call:NAME{…}"},
                                     {"<function_calls>", "OLMo 3's form, as Python"},
                                     {"<|tool_call_start|>", "LFM2's form, as Python"},
                                     {"<arg_key>", "GLM's form, with <arg_key>"}}) {
    if (has(text, marker))
      throw InputError(
          "the model writes its tool calls in {}, and prefopt parses only the JSON, XML and Harmony forms; "
          "{}",
          name, kOtherTemplate);
  }
  if (has(text, "<tool_call>")) return has(text, "<function=") ? CallForm::xml : CallForm::hermes;
  if (has(text, kRecipient)) return CallForm::harmony;
  if (has(text, "[TOOL_CALLS]")) return CallForm::mistral;
  if (has(text, "<|tool_call|>")) return CallForm::granite;
  if (has(text, R"("parameters": {"probe_key": "probe_value"})")) return CallForm::llama;
  const size_t call = text.find("probe_value");
  throw InputError(
      "the model's chat template {}, and prefopt parses only the JSON, XML and Harmony forms; {}",
      call == std::string_view::npos
          ? "shows no form of tool call"
          : fmt::format("writes a tool call as \"{}\"",
                        printable(to_utf8(text.substr(call - std::min<size_t>(call, 60), 90)))),
      kOtherTemplate);
}

}  // namespace

ToolTemplate::ToolTemplate(const Tokenizer& tokenizer, const Tokens& stop_tokens)
    : tokenizer_(tokenizer), chat_(tokenizer.chat_template(std::time(nullptr))) {
  for (const Token stop : stop_tokens) endings_.push_back(tokenizer.decode({&stop, 1}));
  const Json variables = parse_json(
      R"({"tools": [{"type": "function", "function": {"name": "probe_tool", "description": "probe_description",
      "parameters": {"type": "object", "properties": {"probe_key": {"type": "string", "description": "A text."}}, "required": ["probe_key"]}}}]})");
  const ParsedTurn turn{"", {{"probe_tool", {{"probe_key", "probe_value"}}}}};
  const std::vector<ToolResult> results{{kProbeResult}};
  if (!has(chat_.render(Json::array({make_message("user", "Go on.")}), true, variables), "probe_description"))
    throw InputError(
        "the model's chat template does not print tools with their descriptions, so the model would never "
        "see them; {}",
        kOtherTemplate);
  form_ = form_in(chat_.render(conversation_of(turn, results), true, variables));
  static_cast<void>(encode(turn, results, variables));
}

Tokens ToolTemplate::encode(const ParsedTurn& turn, const std::vector<ToolResult>& results,
                            const Json& variables) const {
  // The calls are rendered without their arguments, which the model has written and could confuse the search.
  ParsedTurn bare = turn;
  for (ToolCall& call : bare.calls) call = {call.error.empty() ? call.name : ""};
  Row row{.form = Row::Form::messages,
          .prompt = conversation_of(bare, results),
          .answers = {},
          .kind = {},
          .scores = {},
          .facts = {},
          .prefill = {},
          .variables = variables,
          .findings = {},
          .unfinished = {}};
  // A result that spells a special token stays text, and so cannot forge a turn.
  const std::string escape = escape_for(row);
  row = with_escapes(std::move(row), tokenizer_, escape);
  const std::string whole = chat_.render(row.prompt, true, row.variables);

  // The model's turn ends at the last stop token before the first result.
  const std::string marker = fmt::format("{}_{}", kProbeResult, escape.substr(1));
  row.prompt[2]["content"] = marker;
  const std::string marked = chat_.render(row.prompt, true, row.variables);
  const size_t first_result = marked.find(marker);
  if (first_result == std::string::npos)
    throw InputError("the model's chat template does not print a tool's result; {}", kOtherTemplate);
  size_t end = 0;
  for (const std::string& ending : endings_) end = std::max(end, marked.rfind(ending, first_result) + 1);
  if (end == 0 || marked.find("Go on.", end) < first_result)
    throw InputError("the model's chat template does not end a tool call with a stop token; {}",
                     kOtherTemplate);
  // The stop token is tokenised too, since some tokenizers put a space before any text that comes first.
  const Tokens tokens = tokenizer_.encode(std::string_view(whole).substr(end - 1), escape);
  return {tokens.begin() + 1, tokens.end()};
}

Tokens ToolTemplate::encode_results(const ParsedTurn& turn, std::vector<ToolResult>& results,
                                    const Json& variables, int64_t room) const {
  constexpr size_t kLeastBytes = 32;
  size_t bytes = 0;
  for (const ToolResult& result : results) bytes = std::max(bytes, result.text.size());
  for (;;) {
    Tokens tokens = encode(turn, results, variables);
    if (std::ssize(tokens) <= room - room / 4 || bytes <= kLeastBytes)
      return std::ssize(tokens) <= room ? tokens : Tokens();
    bytes = std::max(bytes * 3 / 4, kLeastBytes);
    for (ToolResult& result : results) result.text = bounded(result.text, bytes);
  }
}

}  // namespace prefopt
