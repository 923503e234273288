#include "saved/gguf/sample_chat.h"

namespace prefopt::gguf {

std::string sample_chat(const Tokenizer& tokenizer, int user_turns, bool has_system, const Json& variables) {
  Json messages = Json::array();
  const auto add = [&](const char* role, std::string_view text) {
    messages.push_back({{"role", role}, {"content", text}});
  };
  if (has_system) add("system", "Text");
  for (int turn = 0; turn < user_turns; ++turn) {
    if (turn > 0) add("assistant", "Text");
    add("user", "Text");
  }
  try {
    return tokenizer.chat_template(0).render(messages, true, variables);
  } catch (const InputError&) {
    return "";
  }
}

bool has_thinking_off(const Tokenizer& tokenizer) {
  return sample_chat(tokenizer, 1, false) != sample_chat(tokenizer, 1, false, {{"enable_thinking", true}});
}

bool starts_with_bos(const Tokenizer& tokenizer) {
  const auto has_bos = [&](const Tokens& tokens) { return !tokens.empty() && tokens[0] == tokenizer.bos(); };
  return has_bos(tokenizer.encode_with_prefix("")) &&
         (!tokenizer.has_chat_template() || has_bos(tokenizer.encode(sample_chat(tokenizer, 1, false))));
}

}  // namespace prefopt::gguf
