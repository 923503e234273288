#include "data/encoder.h"

#include <algorithm>

#include "base/unicode.h"
#include "data/messages.h"
#include "data/special_tokens.h"

namespace prefopt {
namespace {

/// Cuts the prompt to the prefix that all the whole texts in `answers` share, and strips it from each.
void split_off_prompt(Encoded& example) {
  Tokens& prompt = example.prompt;
  for (const Tokens& whole : example.answers)
    prompt.erase(std::ranges::mismatch(prompt, whole).in1, prompt.end());
  for (Tokens& whole : example.answers) whole.erase(whole.begin(), whole.begin() + std::ssize(prompt));
}

Json joined(Json prompt, const Json& answer) {
  prompt.insert(prompt.end(), answer.begin(), answer.end());
  return prompt;
}

/// Finds where the text of a prompt's last turn ends in a render, by rendering it again with a marker there.
class LastTurn {
 public:
  LastTurn(const ChatTemplate& chat, const Row& row) : chat_(chat), row_(row) {
    for (size_t index = 0; index < row.prompt.size(); ++index) {
      if (!has_role(row.prompt[index], "assistant") && member(row.prompt[index], "content").is_string())
        index_ = index;
    }
  }

  /// Whether `render` holds the last turn verbatim. Only end_in() finds a turn that the template changed.
  [[nodiscard]] bool shows_in(const std::string& render) const {
    return !index_ ||
           find_text(render, trim(row_.prompt[*index_]["content"].get_ref<const std::string&>())) !=
               std::string::npos;
  }

  /// Where the last turn ends in `render`: the prompt rendered with `answer`, or else for generation.
  [[nodiscard]] size_t end_in(const std::string& render, const Json& answer = Json::array()) const {
    if (!index_) return 0;
    Json marked = joined(row_.prompt, answer);
    const std::string marker =
        std::to_string(fingerprint(std::as_bytes(std::span(render))));  // Digits have no case.
    marked[*index_]["content"].get_ref<std::string&>() += marker;
    const std::string again = chat_.render(marked, answer.empty(), row_.variables);
    const size_t at = again.rfind(marker);
    if (at == std::string::npos || !render.ends_with(again.substr(at + marker.size()))) {
      throw InputError(
          "the chat template does not print the prompt's last turn, whose role is {}; check the roles, or "
          "name another template in model.chat_template",
          excerpt(dump_json(marked[*index_]["role"])));
    }
    return render.size() - (again.size() - at - marker.size());
  }

 private:
  const ChatTemplate& chat_;
  const Row& row_;
  std::optional<size_t> index_;
};

}  // namespace

Encoder::Encoder(const Tokenizer& tokenizer, int64_t vocabulary_size, std::optional<Token> model_eos)
    : tokenizer_(tokenizer),
      vocabulary_size_(vocabulary_size),
      eos_(tokenizer.eos() ? tokenizer.eos() : model_eos) {}

Encoded Encoder::encode(const Row& row, bool split_special_tokens) const {
  const std::string escape = split_special_tokens ? escape_for(row) : "";
  Encoded example;
  if (row.form == Row::Form::text) example = encode_text(row, escape);
  if (row.form == Row::Form::messages)
    example = split_special_tokens ? encode_messages(with_escapes(row, tokenizer_, escape), escape)
                                   : encode_messages(row, escape);
  if (row.form == Row::Form::ids) example = copy_ids(row);
  for (const Token id : example.prompt) check_id(id);
  for (const Tokens& answer : example.answers) {
    for (const Token id : answer) check_id(id);
  }
  // The key hashes the prompt's text: a token that spans the boundary makes its ids depend on the answers.
  const bool is_one_question =
      row.form == Row::Form::messages && row.prompt.size() == 1 && has_role(row.prompt[0], "user");
  const std::string prompt =
      LargeJson(is_one_question ? member(row.prompt[0], "content") : row.prompt).dump();
  example.prompt_key = fingerprint(std::as_bytes(std::span(prompt)));
  return example;
}

Tokens Encoder::encode_prompt(const Row& row) const {
  Row unanswered = row;
  unanswered.answers.clear();
  Tokens prompt = row.form == Row::Form::text ? tokenizer_.encode_with_prefix(row.prompt.get<std::string>())
                                              : encode(unanswered).prompt;
  if (prompt.empty()) throw InputError("the prompt has no tokens; give the model something to continue");
  for (const Token id : prompt) check_id(id);
  return prompt;
}

void Encoder::describe_to(Digest& digest) const {
  digest.add_field(
      fmt::format("{} {} {}", vocabulary_size_, eos_.value_or(-1), static_cast<int>(tokenizer_.rules())));
  for (const auto& [name, content] : tokenizer_.files()) {
    digest.add_field(name);
    digest.add_field(content);
    if (name == "tokenizer.json" || content.find("strftime_now") == std::string::npos) continue;
    std::tm date{};
    ::localtime_r(&now_, &date);
    digest.add_field(fmt::format("{} {}", date.tm_year, date.tm_yday));
  }
}

void Encoder::check_id(int64_t id) const {
  if (id >= 0 && id < vocabulary_size_) return;
  throw InputError("the token id {} is outside the model's vocabulary of {}; use the model's own tokenizer",
                   id, vocabulary_size_);
}

Encoded Encoder::encode_text(const Row& row, std::string_view escape) const {
  if (!eos_)
    throw UnusableTokenizer(
        "text answers end in an EOS, but the tokenizer has none; set eos_token in tokenizer_config.json");
  const auto& prompt = row.prompt.get_ref<const std::string&>();
  // Each whole text is escaped, since a spelling may begin in the prompt and end in the answer.
  const auto encode_whole = [&](const std::string& text) {
    return tokenizer_.encode_with_prefix(
        escape.empty() ? text : tokenizer_.special_tokens().escaped(text, escape), escape);
  };
  Encoded example;
  example.prompt = encode_whole(prompt);
  for (const Json& answer : row.answers)
    example.answers.push_back(encode_whole(prompt + answer.get_ref<const std::string&>()));
  split_off_prompt(example);
  for (Tokens& answer : example.answers) {
    while (!answer.empty() && answer.back() == *eos_) answer.pop_back();
    std::ranges::remove_copy(tokenizer_.suffix(), std::back_inserter(answer), *eos_);
    answer.push_back(*eos_);
  }
  return example;
}

Encoded Encoder::encode_messages(const Row& row, std::string_view escape) const {
  Encoded example;
  if (row.prompt.empty()) return example;
  const ChatTemplate& chat = chat_template();
  if (eos_ && escape.empty() && row.shape.ends_with("as chat")) {
    const std::string eos = tokenizer_.decode({&*eos_, 1});
    if (row.prompt.back().at("content").get_ref<const std::string&>().find(eos) != std::string::npos)
      throw InputError(
          "the prompt holds {}, so it has been through a chat template already; remove data.as_chat, or if "
          "that is ordinary text, set data.special_tokens=text",
          eos);
  }
  const std::string prompt = chat.render(row.prompt, true, row.variables);
  example.prompt = tokenizer_.encode(prompt, escape);
  const LastTurn turn(chat, row);
  for (const Json& answer : row.answers) {
    std::string whole = chat.render(joined(row.prompt, answer), false, row.variables);
    // Some templates render the history differently once an answer follows: Mistral's prints the system
    // message only when the user's turn is last. The common prefix would end early, and the user's text would
    // be scored. So only what follows that turn is taken from the answer's render.
    if (!whole.starts_with(prompt) || !turn.shows_in(prompt))
      whole = prompt.substr(0, turn.end_in(prompt)) + whole.substr(turn.end_in(whole, answer));
    example.answers.push_back(tokenizer_.encode(whole, escape));
  }
  split_off_prompt(example);
  // A message that ends in the EOS itself gets the template's too.
  for (size_t index = 0; eos_ && index < row.answers.size(); ++index) {
    const Json& content = member(row.answers[index].back(), "content");
    if (!content.is_string() ||
        !content.get_ref<const std::string&>().ends_with(tokenizer_.decode({&*eos_, 1})))
      continue;
    Tokens& answer = example.answers[index];
    answer.erase(
        std::unique(answer.begin(), answer.end(), [&](Token a, Token b) { return a == b && a == eos_; }),
        answer.end());
  }
  return example;
}

Encoded Encoder::copy_ids(const Row& row) const {
  const auto copy = [&](const Json& ids) {
    for (const Json& id : ids) check_id(id.get<int64_t>());
    return ids.get<Tokens>();
  };
  Encoded example;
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
