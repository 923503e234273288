#include "saved/gguf/chat_form.h"

#include "base/text/unicode.h"

namespace prefopt::gguf {
namespace {

constexpr std::string_view kSystemText = "System0text";

std::string user_text(int turn) { return fmt::format("User{}text", turn); }
std::string answer_text(int turn) { return fmt::format("Answer{}text", turn); }

/// The text that a chat template prints around the messages of a conversation, including the system message.
struct ChatForm {
  /// Extracts the form from a rendered conversation of three user turns.
  static std::optional<ChatForm> read(const std::string& chat) {
    std::vector<std::string> gaps;
    size_t from = 0;
    for (const std::string& text :
         {user_text(0), answer_text(0), user_text(1), answer_text(1), user_text(2)}) {
      const size_t at = chat.find(text, from);
      if (at == std::string::npos) return std::nullopt;
      gaps.push_back(chat.substr(from, at - from));
      from = at + text.size();
    }
    return ChatForm{gaps[0], gaps[2], gaps[4], gaps[1], chat.substr(from)};
  }

  [[nodiscard]] std::string print(int user_turns) const {
    std::string chat = (user_turns == 1 ? before_only : before_first) + user_text(0);
    for (int turn = 1; turn < user_turns; ++turn)
      chat += before_answer + answer_text(turn - 1) + (turn + 1 == user_turns ? before_last : before_middle) +
              user_text(turn);
    return chat + ending;
  }

  // The text before a user's message, by its position. Mistral puts the system message before the last.
  std::string before_first;
  std::string before_middle;
  std::string before_last;
  std::string before_answer;
  std::string ending;
  std::string before_only{};
};

std::optional<ChatForm> form_of(const Tokenizer& tokenizer, bool has_system) {
  const size_t added =
      starts_with_bos(tokenizer) ? tokenizer.decode(Tokens{tokenizer.bos().value_or(0)}).size() : 0;
  const auto chat = [&](int turns) { return sample_chat(tokenizer, turns, has_system).erase(0, added); };
  std::optional<ChatForm> form = ChatForm::read(chat(3));
  if (!form) return std::nullopt;
  const std::string shortest = chat(1);
  form->before_only = shortest.substr(0, shortest.find(user_text(0)));
  for (const int turns : {1, 2, 3, 4}) {
    if (form->print(turns) != chat(turns)) return std::nullopt;
  }
  return form;
}

/// Returns the Go template actions that print `text`. A JSON string is also a valid Go string.
std::string go_text(const std::string& text) {
  const std::string action = fmt::format("{{{{ {} }}}}", dump_json(text));
  return replace_all(action, kSystemText, R"(" }}{{ $.System }}{{ ")");
}

std::string go_messages(const ChatForm& form) {
  return fmt::format(R"({{{{- $first := true }}}}
{{{{- range $i, $message := .Messages }}}}
  {{{{- $last := eq (len (slice $.Messages $i)) 1 }}}}
  {{{{- if eq .Role "user" }}}}
    {{{{- if and $first $last }}}}{}
    {{{{- else if $first }}}}{}
    {{{{- else if $last }}}}{}
    {{{{- else }}}}{}
    {{{{- end }}}}{{{{ .Content }}}}{{{{ $first = false }}}}
    {{{{- if $last }}}}{}{{{{ end }}}}
  {{{{- else if eq .Role "assistant" }}}}{}{{{{ .Content }}}}
  {{{{- end }}}}
{{{{- end }}}})",
                     go_text(form.before_only), go_text(form.before_first), go_text(form.before_last),
                     go_text(form.before_middle), go_text(form.ending), go_text(form.before_answer));
}

}  // namespace

std::string sample_chat(const Tokenizer& tokenizer, int user_turns, bool has_system) {
  static const std::time_t now = std::time(nullptr);
  Json messages = Json::array();
  const auto add = [&](const char* role, std::string_view text) {
    messages.push_back({{"role", role}, {"content", text}});
  };
  if (has_system) add("system", kSystemText);
  for (int turn = 0; turn < user_turns; ++turn) {
    if (turn > 0) add("assistant", answer_text(turn - 1));
    add("user", user_text(turn));
  }
  try {
    return tokenizer.chat_template(now).render(messages, true);
  } catch (const InputError&) {
    return "";
  }
}

bool starts_with_bos(const Tokenizer& tokenizer) {
  const auto has_bos = [&](const Tokens& tokens) { return !tokens.empty() && tokens[0] == tokenizer.bos(); };
  return has_bos(tokenizer.encode_with_prefix("")) &&
         (!tokenizer.has_chat_template() || has_bos(tokenizer.encode(sample_chat(tokenizer, 1, false))));
}

std::optional<std::string> go_template(const Tokenizer& tokenizer) {
  if (!tokenizer.has_chat_template()) return "{{ .Prompt }}";
  const std::optional<ChatForm> plain = form_of(tokenizer, false);
  if (!plain) return std::nullopt;
  if (sample_chat(tokenizer, 1, true).empty()) return go_messages(*plain);  // No system role is supported.
  const std::optional<ChatForm> with_system = form_of(tokenizer, true);
  if (!with_system) return std::nullopt;
  return fmt::format("{{{{- if .System }}}}\n{}\n{{{{- else }}}}\n{}\n{{{{- end }}}}",
                     go_messages(*with_system), go_messages(*plain));
}

}  // namespace prefopt::gguf
