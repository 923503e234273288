#include "saved/gguf/chat_pieces.h"

#include "base/text/unicode.h"
#include "data/rows/messages.h"
#include "saved/gguf/sample_chat.h"

namespace prefopt::gguf {
namespace {

/// Every text that a probe supplies and that should not be left in a piece has this word.
constexpr std::string_view kProbe = "probe";

const Json& probe_tool() {
  static const Json tool = parse_json(
      R"({"type": "function", "function": {"name": "probe_name", "description": "probe_use", "parameters": {"type": "object",
      "properties": {"probe_key": {"type": "string", "description": "probe_text"}}, "required": ["probe_key"]}}})");
  return tool;
}

/// Replaces each known form of the probe's tool, arguments and result with its marker.
std::string with_markers(std::string text) {
  const std::array<std::pair<std::string, std::string_view>, 6> forms{{
      {ChatTemplate::to_json(probe_tool()), marker::kJsonTool},
      {"// probe_use\ntype probe_name = (_: {\n// probe_text\nprobe_key: string,\n}) => any;\n\n",
       marker::kTypeScriptTool},
      {R"({"probe_key": "probe_value"})", marker::kJsonArguments},
      {"<parameter=probe_key>\nprobe_value\n</parameter>\n", marker::kXmlArguments},
      {R"("probe\"result")", marker::kJsonResult},
      {R"(probe"result)", marker::kResult},
  }};
  for (const auto& [form, name] : forms) text = replace_all(text, form, name);
  return text;
}

Json message_for(const PieceKey& key, int calls) {
  constexpr const char* kId = "probe0000";  // Mistral's templates want nine letters and digits.
  if (key.turn == Turn::result)
    return {
        {"role", "tool"}, {"tool_call_id", kId}, {"name", marker::kCallName}, {"content", R"(probe"result)"}};
  Json message{{"role", key.turn == Turn::user ? "user" : "assistant"},
               {"content", key.turn != Turn::call || key.has_content ? marker::kContent : ""}};
  for (const char* name : kReasoningKeys) {
    if (key.has_thinking) message[name] = marker::kThinking;
  }
  const Json function{{"name", marker::kCallName}, {"arguments", {{"probe_key", "probe_value"}}}};
  for (int call = 0; key.turn == Turn::call && call < calls; ++call)
    message["tool_calls"].push_back({{"id", kId}, {"type", "function"}, {"function", function}});
  return message;
}

/// Returns where a message ends in a render, searching from the end of the one before it.
size_t end_of(Turn turn, const std::string& text, size_t from) {
  const auto markers = turn == Turn::call     ? std::array{marker::kJsonArguments, marker::kXmlArguments}
                       : turn == Turn::result ? std::array{marker::kResult, marker::kJsonResult}
                                              : std::array{marker::kContent, marker::kContent};
  for (const std::string_view each : markers) {
    if (const size_t at = text.find(each, from); at != std::string::npos) return at + each.size();
  }
  return std::string::npos;
}

bool can_occur(const PieceKey& key) {
  const bool is_model = key.turn == Turn::answer || key.turn == Turn::call;
  const bool follows_model = key.previous == Turn::answer || key.previous == Turn::call;
  // Ollama joins neighbouring messages of one role, except results.
  if ((key.turn == Turn::user && key.previous == Turn::user) || (is_model && follows_model)) return false;
  if (key.turn == Turn::result && key.previous != Turn::call && key.previous != Turn::result) return false;
  if (key.turn == Turn::none && (!key.is_current || follows_model || key.previous == Turn::none))
    return false;
  return (is_model || !key.has_thinking) && (key.turn == Turn::call || !key.has_content);
}

/// The shortest conversation that ends in a message of that kind.
std::vector<PieceKey> conversation_to(Turn last) {
  if (last == Turn::none) return {};
  std::vector<PieceKey> messages{{Turn::user}};
  if (last == Turn::result) messages.push_back({Turn::call});
  if (last != Turn::user) messages.push_back({last});
  return messages;
}

}  // namespace

ChatPieces::ChatPieces(const Tokenizer& tokenizer)
    : chat_(tokenizer.chat_template(std::time(nullptr))),
      bos_bytes_(starts_with_bos(tokenizer) ? tokenizer.decode(Tokens{tokenizer.bos().value_or(0)}).size()
                                            : 0) {}

std::optional<std::string> ChatPieces::render(std::span<const PieceKey> messages, const PieceKey& request,
                                              int calls) const {
  Json all = Json::array(), variables = Json::object();
  if (request.has_system) all.push_back(make_message("system", std::string(marker::kSystem)));
  for (const PieceKey& key : messages) all.push_back(message_for(key, calls));
  if (request.has_tools) variables["tools"] = Json::array({probe_tool(), probe_tool()});
  if (request.thinking_is_off) variables["enable_thinking"] = false;
  try {
    return with_markers(chat_.render(all, true, variables).erase(0, bos_bytes_));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<std::string> ChatPieces::piece(const PieceKey& key) const {
  if (!can_occur(key)) return std::nullopt;
  // An answer that ends a request is the start of the model's own.
  if (key.turn == Turn::answer && key.is_current) {
    PieceKey prompt = key;
    prompt.turn = Turn::none;
    prompt.has_thinking = false;
    const auto text = piece(prompt);
    return text ? std::optional(*text + std::string(marker::kContent)) : std::nullopt;
  }
  std::vector<PieceKey> messages = conversation_to(key.previous);
  const size_t earlier = messages.size();
  if (key.turn != Turn::none) messages.push_back(key);
  if (key.turn == Turn::call) messages.push_back({Turn::result});
  if (!key.is_current && key.turn != Turn::answer) messages.push_back({Turn::answer});
  if (!key.is_current) messages.push_back({Turn::user});

  const std::optional<std::string> text = render(messages, key);
  if (!text) return std::nullopt;
  size_t begin = 0;
  for (const PieceKey& message : std::span(messages).first(earlier))
    begin = end_of(message.turn, *text, begin);
  if (begin == std::string::npos) return std::nullopt;
  if (key.turn == Turn::none) return text->substr(begin);
  const size_t end = end_of(key.turn, *text, begin);
  return end == std::string::npos ? std::nullopt : std::optional(text->substr(begin, end - begin));
}

std::optional<std::string> ChatPieces::between_calls() const {
  const std::string text = render(conversation_to(Turn::result), {.has_tools = true}, 2).value_or("");
  const size_t begin = end_of(Turn::call, text, 0), end = text.find(marker::kCallName, begin);
  return end_of(Turn::call, text, begin) == std::string::npos
             ? std::nullopt
             : std::optional(text.substr(begin, end - begin));
}

bool ChatPieces::add_up(bool with_tools) const {
  using enum Turn;
  const std::vector<Turn> longest = with_tools ? std::vector{user,   call, result, result, answer, user,
                                                             answer, user, call,   result, call,   result}
                                               : std::vector{user, answer, user, answer, user, answer, user};
  for (int settings = 0; settings < 4; ++settings) {
    PieceKey request{
        .has_tools = with_tools, .has_system = settings % 2 == 1, .thinking_is_off = settings > 1};
    std::vector<PieceKey> messages;
    for (const Turn turn : longest) {
      if (turn == user) std::ranges::for_each(messages, [](PieceKey& key) { key.is_current = false; });
      request.previous = std::exchange(request.turn, turn);
      messages.push_back(request);
      if (turn == call || turn == answer) continue;
      const std::optional<std::string> whole = render(messages, request);
      if (!whole && request.has_system) break;  // The template has no system role.
      PieceKey ending = request;
      ending.previous = std::exchange(ending.turn, none);
      std::string joined;
      for (const PieceKey& key : messages) joined += piece(key).value_or("");
      joined += piece(ending).value_or("");
      const bool shows_tools = joined.find(marker::kJsonTool) != std::string::npos ||
                               joined.find(marker::kTypeScriptTool) != std::string::npos;
      if (joined != whole || shows_tools != with_tools ||
          (with_tools && joined.find(kProbe) != std::string::npos))
        return false;
    }
  }
  return true;
}

}  // namespace prefopt::gguf
