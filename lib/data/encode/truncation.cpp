#include "data/encode/truncation.h"

#include <algorithm>

#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

bool is_system(const Json& message) { return has_role(message, "system") || has_role(message, "developer"); }

/// Finds the highest number up to `most` that passes `fits`, assuming that 0 does. The search doubles from
/// below, so its cost depends on the result and not on the row's length.
template <class Fits>
size_t most_that_fits(size_t first_step, size_t most, const Fits& fits) {
  size_t low = 0;
  size_t high = std::min(first_step, most);
  for (; low < most && fits(high); high = std::min(2 * high, most)) low = high;
  while (low + 1 < high) {
    const size_t middle = low + (high - low) / 2;
    (fits(middle) ? low : high) = middle;
  }
  return low;
}

/// A prompt from which old turns can be dropped, an exchange or a step at a time. An exchange starts with a
/// user's turn. A step is an assistant's turn after the last user's turn, with its tool results.
class History {
 public:
  explicit History(const Json& messages) : messages_(messages) {
    while (frame_ < messages.size() && is_system(messages[frame_])) ++frame_;
    question_ = frame_;
    for (size_t index = frame_; index < messages.size(); ++index) {
      if (has_role(messages[index], "user")) question_ = index;
    }
    // The latest step is always kept, since the answer follows from it.
    for (size_t index = messages.size(); index-- > frame_;) {
      const bool starts = index > question_ ? has_role(messages[index], "assistant")
                                            : has_role(messages[index], "user") || index == frame_;
      if (starts && index != question_) starts_.push_back(index);
    }
    if (starts_.empty() || starts_[0] < question_) starts_.insert(starts_.begin(), question_);
  }

  /// The number of steps and exchanges that can be left out.
  [[nodiscard]] size_t optional_count() const { return starts_.size() - 1; }

  /// The system prompt, the user's last turn, the latest step, and the latest `count` of the others.
  [[nodiscard]] Json keeping(size_t count) const {
    Json kept = Json::array();
    for (size_t index = 0; index < frame_; ++index) kept.push_back(messages_[index]);
    if (starts_[count] > question_) kept.push_back(messages_[question_]);
    for (size_t index = starts_[count]; index < messages_.size(); ++index) kept.push_back(messages_[index]);
    return kept;
  }

 private:
  const Json& messages_;
  size_t frame_ = 0;  ///< the count of leading system messages
  size_t question_ = 0;
  std::vector<size_t> starts_;  ///< the first message of each step and exchange, latest first
};

/// Cuts each message but the system's to its last `bytes`, at a word boundary if the text has spaces.
Json with_ends_of_texts(Json messages, size_t bytes) {
  constexpr size_t kLongestWord = 40;
  for (Json& message : messages) {
    std::string_view text = content_of(message);
    if (is_system(message) || text.size() <= bytes) continue;
    text = text.substr(text.size() - bytes - 1);
    const size_t space = text.substr(0, kLongestWord).find_first_of(" \t\n");
    const bool has_words = content_of(message).find_first_of(" \t\n") != std::string::npos &&
                           text.size() <= kLongestWord && first_character(text).code < 0x80;
    text.remove_prefix(space != std::string_view::npos ? space : has_words ? text.size() : 1);
    while (!text.empty() && !first_character(text).valid) text.remove_prefix(1);
    message["content"] = std::string(trim_start(text));
    if (has_role(message, "assistant")) message["weight"] = 0;
  }
  return messages;
}

}  // namespace

Cuts truncate(Encoded& example, int64_t max_length, std::optional<int64_t> max_prompt_length,
              std::optional<Token> bos) {
  int64_t longest = 0;
  for (const Tokens& answer : example.answers) longest = std::max(longest, std::ssize(answer));
  const int64_t prompt_limit = max_prompt_length.value_or(std::max(max_length - longest, max_length / 2));

  Cuts cuts;
  Tokens& prompt = example.prompt;
  if (const int64_t excess = std::ssize(prompt) - prompt_limit; excess > 0) {
    const auto first = prompt.begin() + (prompt.front() == bos ? 1 : 0);
    prompt.erase(first, first + excess);
    cuts.prompt = true;
  }

  const int64_t room = max_length - std::ssize(prompt);
  cuts.answer = longest > room;
  for (size_t index = example.answers.size(); cuts.answer && index-- > 0;) {
    Tokens& answer = example.answers[index];
    answer.resize(std::min(std::ssize(answer), room));
    if (example.marks.empty() || example.marks[index].weights.empty()) continue;
    std::vector<float>& weights = example.marks[index].weights;
    weights.resize(answer.size());
    while (!weights.empty() && weights.back() == 0) weights.pop_back();
    answer.resize(weights.size());
    if (!answer.empty() || !example.marks[index].continues) continue;
    example.answers.erase(example.answers.begin() + static_cast<ptrdiff_t>(index));
    example.marks.erase(example.marks.begin() + static_cast<ptrdiff_t>(index));
  }
  return cuts;
}

ChatFit fit_chat(Row& row, int64_t longest_text, const Limits& limits, const Encoder& encoder,
                 const Encoding& encoding) {
  const auto& [max_length, max_prompt_length, cuts_answers] = limits;
  Row trial = row;
  trial.answers.clear();
  const auto length_of = [&](Json messages) {
    trial.prompt = std::move(messages);
    return std::ssize(encoder.encode_prompt(trial, encoding));
  };
  const int64_t whole = length_of(row.prompt);
  if (max_prompt_length ? whole <= *max_prompt_length : longest_text <= max_length) return ChatFit::whole;
  const History history(row.prompt);
  const Json least = history.keeping(0);
  const int64_t frame = length_of(with_ends_of_texts(least, 0));
  const int64_t answer = longest_text - whole;
  const int64_t limit = max_prompt_length.value_or(
      std::max(max_length - answer, cuts_answers ? frame + (max_length - frame) / 2 : 0));
  if (whole <= limit && whole < max_length) return ChatFit::whole;
  if (frame >= (cuts_answers || max_prompt_length ? limit : max_length)) return ChatFit::frame_too_long;
  if (length_of(least) <= limit) {
    row.prompt = history.keeping(most_that_fits(1, history.optional_count(), [&](size_t count) {
      return length_of(history.keeping(count)) <= limit;
    }));
    return ChatFit::cut;
  }
  if (!max_prompt_length) {
    // The question stays whole, if that leaves the answers a quarter of the room.
    if (!cuts_answers || length_of(least) + std::min(answer, (max_length + 3) / 4) > max_length)
      return ChatFit::question_too_long;
    return std::exchange(row.prompt, least) == least ? ChatFit::whole : ChatFit::cut;
  }
  size_t longest = 0;
  for (const Json& message : least) longest = std::max(longest, content_of(message).size());
  row.prompt = with_ends_of_texts(least, most_that_fits(2 * (limit - frame), longest, [&](size_t bytes) {
                                    return length_of(with_ends_of_texts(least, bytes)) <= limit;
                                  }));
  return ChatFit::cut;
}

}  // namespace prefopt
