#include "data/encode/encoder.h"

#include <algorithm>

#include "base/text/unicode.h"
#include "data/encode/conversations.h"
#include "data/encode/rendering.h"
#include "data/encode/special_tokens.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

size_t common_length(const Tokens& one, const Tokens& other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

/// Sets the prompt to the unscored prefix that all the whole texts in `answers` share, and strips it from
/// each of them. Weights that are all 1 are dropped.
void split_off_prompt(Encoded& example) {
  size_t length = example.prompt.size();
  for (size_t index = 0; index < example.answers.size(); ++index) {
    const std::vector<float>& weights = example.marks[index].weights;
    length = std::min(length, common_length(example.prompt, example.answers[index]));
    if (!weights.empty())
      length = std::min<size_t>(
          length, std::ranges::find_if(weights, [](float weight) { return weight != 0; }) - weights.begin());
  }
  example.prompt.resize(length);
  for (Tokens& whole : example.answers)
    whole.erase(whole.begin(), whole.begin() + std::ssize(example.prompt));
  for (AnswerMarks& marks : example.marks) {
    std::vector<float>& weights = marks.weights;
    if (!weights.empty()) weights.erase(weights.begin(), weights.begin() + std::ssize(example.prompt));
    if (std::ranges::count(weights, 1.0F) == std::ssize(weights)) weights.clear();
  }
}

double label_of(const Row& row, size_t answer) {
  return answer < row.scores.size() ? row.scores[answer].value_or(0) : 0;
}

/// A scored turn's whole text, and where its own tokens start.
struct Turn {
  Tokens tokens;
  size_t start;
  float weight;
};

/// Adds an answer in as few parts as possible. A turn extends the previous part if that part is a prefix of
/// the turn's rendered history.
void add_answer(Encoded& example, std::vector<Turn> turns, double label) {
  if (turns.empty()) turns.push_back({example.prompt, example.prompt.size(), 0});
  for (bool is_first = true; Turn& turn : turns) {
    const bool extends =
        !is_first && std::min(turn.start, common_length(example.answers.back(), turn.tokens)) ==
                         example.answers.back().size();
    if (!extends) {
      example.answers.emplace_back();
      example.marks.push_back({{}, label, !is_first});
    }
    std::vector<float>& weights = example.marks.back().weights;
    weights.resize(turn.start, 0);
    weights.resize(turn.tokens.size(), turn.weight);
    example.answers.back() = std::move(turn.tokens);
    is_first = false;
  }
}

}  // namespace

Encoder::Encoder(const Tokenizer& tokenizer, int64_t vocabulary_size, std::optional<Token> model_eos)
    : pad(tokenizer.pad()   ? tokenizer.pad()
          : tokenizer.eos() ? tokenizer.eos()
                            : model_eos),
      tokenizer_(tokenizer),
      vocabulary_size_(vocabulary_size),
      eos_(tokenizer.eos() ? tokenizer.eos() : model_eos),
      eos_text_(eos_ ? tokenizer.decode({&*eos_, 1}) : "") {}

Encoded Encoder::encode(const Row& row, const Encoding& encoding, RowFindings& findings) const {
  if (row.kind.as_chat && row.kind.notation == Notation::text &&
      encoding.special_tokens != SpecialTokens::text && !row.prompt.empty() &&
      tokenizer_.is_rendered(content_of(row.prompt.back()))) {
    throw InputError(
        "the prompt has been through a chat template already; remove data.as_chat, or if its special tokens "
        "are ordinary text, set data.special_tokens=text");
  }
  const bool by_form = encoding.special_tokens == SpecialTokens::by_form && row.form == Row::Form::messages &&
                       spells_special_token(row, tokenizer_);
  const std::string escape = by_form || encoding.special_tokens == SpecialTokens::text ? escape_for(row) : "";
  Encoded example;
  if (row.form == Row::Form::text) example = encode_text(row, escape);
  if (row.form == Row::Form::messages)
    example = escape.empty()
                  ? encode_messages(row, encoding, escape, findings)
                  : encode_messages(with_escapes(by_form ? without_endings(row) : row, tokenizer_, escape),
                                    encoding, escape, findings);
  if (row.form == Row::Form::ids) example = copy_ids(row);
  for (const Token id : example.prompt) check_id(id);
  for (Tokens& answer : example.answers) {
    for (const Token id : answer) check_id(id);
    while (encoding.has_reward_head && !answer.empty() && answer.back() == encoding.pad) answer.pop_back();
  }
  if (encoding.has_reward_head) {
    if (std::ranges::any_of(example.marks, &AnswerMarks::continues))
      throw InputError(
          "a reward model reads each answer as one text; give it the rows, and not another objective's token "
          "ids");
    for (AnswerMarks& marks : example.marks) marks.weights.clear();
  }
  // The key hashes the prompt's text: a token that spans the boundary makes its ids depend on the answers.
  const std::string prompt =
      LargeJson(row.is_one_question() ? member(row.prompt[0], "content") : row.prompt).dump();
  example.prompt_key = fingerprint(std::as_bytes(std::span(prompt)));
  example.conversation_key = conversation_key(row);
  example.facts = row.facts;
  return example;
}

Row Encoder::without_endings(Row row) const {
  const auto strip = [&](Json& messages) {
    for (Json& message : messages) {
      const std::string_view text = trim_end(content_of(message));
      if (has_role(message, "assistant") && !eos_text_.empty() && text.ends_with(eos_text_))
        message["content"] = std::string(text.substr(0, text.size() - eos_text_.size()));
    }
  };
  strip(row.prompt);
  std::ranges::for_each(row.answers, strip);
  return row;
}

Tokens Encoder::encode_prompt(const Row& row, const Encoding& encoding) const {
  Row unanswered = row;
  unanswered.answers.clear();
  RowFindings unused;
  Tokens prompt = row.form == Row::Form::text ? tokenizer_.encode_with_prefix(row.prompt.get<std::string>())
                                              : encode(unanswered, encoding, unused).prompt;
  if (prompt.empty()) throw InputError("the prompt has no tokens; give the model something to continue");
  for (const Token id : prompt) check_id(id);
  return prompt;
}

void Encoder::describe_to(Digest& digest) const {
  digest.add_field(fmt::format("{} {}", vocabulary_size_, eos_.value_or(-1)));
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
  for (const Json& answer : row.answers) {
    std::string_view text = answer.get_ref<const std::string&>();
    // Text that has been through a chat template may have a newline after its EOS.
    if (escape.empty() && !eos_text_.empty() && trim_end(text).ends_with(eos_text_)) text = trim_end(text);
    example.marks.push_back({.label = label_of(row, example.answers.size())});
    example.answers.push_back(encode_whole(prompt + std::string(text)));
  }
  split_off_prompt(example);
  for (size_t index = 0; Tokens& answer : example.answers) {
    if (row.unfinished.contains(row.answers[index++].get_ref<const std::string&>())) continue;
    while (!answer.empty() && answer.back() == *eos_) answer.pop_back();
    std::ranges::remove_copy(tokenizer_.suffix(), std::back_inserter(answer), *eos_);
    answer.push_back(*eos_);
  }
  return example;
}

Encoded Encoder::encode_messages(const Row& row, const Encoding& encoding, std::string_view escape,
                                 RowFindings& findings) const {
  Encoded example;
  if (row.prompt.empty()) return example;
  const ChatTemplate& chat = chat_template();
  const RenderedRow rendered = render_row(
      chat, row, {escape.empty() ? eos_text_ : "", encoding.has_reward_head, encoding.lets_template_drop},
      findings);
  EncodedParts known;
  example.prompt = tokenizer_.encode(rendered.prompt, escape, known);
  // All answers' first turns start at the earliest of their starts. So a token that spans the boundary in one
  // answer is scored in all.
  size_t opening = example.prompt.size();
  std::vector<std::vector<Turn>> answers;
  for (const std::vector<RenderedTurn>& texts : rendered.answers) {
    std::vector<Turn>& turns = answers.emplace_back();
    for (const auto& [context, whole, weight, opens_answer] : texts) {
      Tokens tokens = tokenizer_.encode(whole, escape, known);
      const size_t start =
          common_length(opens_answer ? example.prompt : tokenizer_.encode(context, escape, known), tokens);
      if (opens_answer) opening = std::min(opening, start);
      turns.push_back({std::move(tokens), start, static_cast<float>(weight)});
    }
  }
  for (size_t index = 0; index < answers.size(); ++index) {
    if (!answers[index].empty() && rendered.answers[index][0].opens_answer) answers[index][0].start = opening;
    add_answer(example, std::move(answers[index]), label_of(row, index));
  }
  split_off_prompt(example);
  return example;
}

Encoded Encoder::copy_ids(const Row& row) const {
  const auto copy = [&](const Json& ids) {
    for (const Json& id : ids) check_id(id.get<int64_t>());
    return ids.get<Tokens>();
  };
  Encoded example;
  example.prompt = copy(row.prompt);
  for (size_t index = 0; index < row.answers.size(); ++index) {
    for (bool continues = false; const Json& part : row.answers[index]) {
      const Json& weights = member(part, "weights");
      example.answers.push_back(copy(part["ids"]));
      example.marks.push_back({weights.empty() ? std::vector<float>() : weights.get<std::vector<float>>(),
                               label_of(row, index), std::exchange(continues, true)});
    }
  }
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
