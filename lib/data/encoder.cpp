#include "data/encoder.h"

#include <algorithm>

#include "base/hash.h"
#include "data/messages.h"

namespace prefopt {
namespace {

/// Takes whole texts for answers, and leaves each only what follows the prompt that all share.
void split_off_prompt(Example& example) {
  Tokens& prompt = example.prompt;
  for (const Tokens& whole : example.answers)
    prompt.erase(std::ranges::mismatch(prompt, whole).in1, prompt.end());
  for (Tokens& whole : example.answers) whole.erase(whole.begin(), whole.begin() + std::ssize(prompt));
}

Json joined(Json prompt, const Json& answer) {
  prompt.insert(prompt.end(), answer.begin(), answer.end());
  return prompt;
}

/// The prompt and an answer as one text, which starts with the prompt as it is rendered for generation.
///
/// Some templates render the history differently once an answer follows: Mistral's prints the system message
/// only when the user's turn is last. The common prefix would then end early, and the user's text would be
/// scored. So a marker finds where the last turn's text ends in both renders, and only what follows it comes
/// from the answer's.
std::string render_answered(const ChatTemplate& chat, const Row& row, const std::string& prompt,
                            const Json& answer) {
  std::string whole = chat.render(joined(row.prompt, answer), false, row.variables);
  if (whole.starts_with(prompt)) return whole;

  Json marked = row.prompt;
  const auto turn = std::find_if(marked.rbegin(), marked.rend(), [](const Json& message) {
    return !has_role(message, "assistant") && member(message, "content").is_string();
  });
  if (turn == marked.rend()) return whole;
  const std::string marker = fmt::format("end{:x}", fingerprint(std::as_bytes(std::span(whole))));
  (*turn)["content"].get_ref<std::string&>() += marker;
  const auto after_turn = [&](const std::string& real, const std::string& with_marker) {
    const size_t at = with_marker.rfind(marker);
    std::string tail = at == std::string::npos ? "" : with_marker.substr(at + marker.size());
    if (at == std::string::npos || !real.ends_with(tail)) {
      throw InputError(
          "the chat template does not print the prompt's last turn, so the answer cannot be told from it; "
          "name another in model.chat_template");
    }
    return tail;
  };
  const size_t history = prompt.size() - after_turn(prompt, chat.render(marked, true, row.variables)).size();
  return prompt.substr(0, history) +
         after_turn(whole, chat.render(joined(marked, answer), false, row.variables));
}

}  // namespace

Encoder::Encoder(const Tokenizer& tokenizer, int64_t vocabulary_size, std::optional<Token> model_eos)
    : tokenizer_(tokenizer),
      vocabulary_size_(vocabulary_size),
      eos_(tokenizer.eos() ? tokenizer.eos() : model_eos) {}

Example Encoder::encode(const Row& row) const {
  Example example;
  if (row.form == Row::Form::text) example = encode_text(row);
  if (row.form == Row::Form::messages) example = encode_messages(row);
  if (row.form == Row::Form::ids) example = copy_ids(row);
  for (const Token id : example.prompt) check_id(id);
  for (const Tokens& answer : example.answers) {
    for (const Token id : answer) check_id(id);
  }
  // By content, since a token that spans the boundary makes the prompt's ids depend on the answers.
  const std::string prompt = dump_json(row.prompt);
  example.prompt_key = fingerprint(std::as_bytes(std::span(prompt)));
  return example;
}

void Encoder::check_id(int64_t id) const {
  if (id >= 0 && id < vocabulary_size_) return;
  throw InputError("the token id {} is outside the model's vocabulary of {}; use the model's own tokenizer",
                   id, vocabulary_size_);
}

Example Encoder::encode_text(const Row& row) const {
  if (!eos_)
    throw UnusableTokenizer(
        "text answers end in an EOS, but the tokenizer has none; set eos_token in tokenizer_config.json");
  const auto& prompt = row.prompt.get_ref<const std::string&>();
  Example example;
  example.prompt = tokenizer_.encode_with_prefix(prompt);
  for (const Json& answer : row.answers) {
    example.answers.push_back(tokenizer_.encode_with_prefix(prompt + answer.get_ref<const std::string&>()));
  }
  split_off_prompt(example);
  for (Tokens& answer : example.answers) {
    while (!answer.empty() && answer.back() == *eos_) answer.pop_back();
    std::ranges::remove_copy(tokenizer_.suffix(), std::back_inserter(answer), *eos_);
    answer.push_back(*eos_);
  }
  return example;
}

Example Encoder::encode_messages(const Row& row) const {
  Example example;
  if (row.prompt.empty()) return example;
  const ChatTemplate& chat = chat_template();
  const std::string prompt = chat.render(row.prompt, true, row.variables);
  example.prompt = tokenizer_.encode(prompt);
  for (const Json& answer : row.answers) {
    example.answers.push_back(tokenizer_.encode(render_answered(chat, row, prompt, answer)));
  }
  split_off_prompt(example);
  return example;
}

Example Encoder::copy_ids(const Row& row) const {
  const auto copy = [&](const Json& ids) {
    for (const Json& id : ids) check_id(id.get<int64_t>());
    return ids.get<Tokens>();
  };
  Example example;
  example.prompt = copy(row.prompt);
  std::ranges::transform(row.answers, std::back_inserter(example.answers), copy);
  return example;
}

const ChatTemplate& Encoder::chat_template() const {
  const std::scoped_lock lock(mutex_);
  try {
    if (!chat_template_) chat_template_ = tokenizer_.chat_template(now_);
  } catch (const InputError& error) {
    throw UnusableTokenizer("{}", error.what());
  }
  return *chat_template_;
}

}  // namespace prefopt
