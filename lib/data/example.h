#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "data/text/token.h"

namespace prefopt {

/// The most answers in one list. A loss looks at every pair of them.
inline constexpr size_t kMostAnswers = 256;

/// The inputs of a per-token loss for one token, besides its weight and its log-prob under the policy.
struct TokenColumns {
  float advantage = 0;
  float old_log_prob = NAN;  ///< under the policy that sampled it; NaN if that is the current policy
  float reference_log_prob = 0;
};

/// The tokens that follow a prompt, with their weights and their label.
struct Answer : TokenSpan {
  // NOLINTNEXTLINE(google-explicit-constructor): plain tokens are an answer that is scored whole
  Answer(TokenSpan tokens = {}, std::span<const float> its_weights = {})
      : TokenSpan(tokens),
        weights(its_weights),
        scored(std::ssize(tokens) - std::ranges::count(weights, 0.0F)) {}

  /// The factor on each token's log-prob: 0 for a user's or a tool's token. Empty if all are 1.
  std::span<const float> weights;
  std::span<const TokenColumns> columns;  ///< one for each token, or empty if all are 0
  int64_t scored;                         ///< the number of tokens whose weight is not 0
  double label = 0;                       ///< higher is better. A thumbs-up is 1, and a thumbs-down 0
  /// Whether this is another part of the previous answer. A later turn needs a part of its own if the
  /// template renders the earlier turns differently for it.
  bool continues = false;
};

/// The properties of a row that apply to all of its answers.
struct RowFacts {
  double weight = 1;
  double margin = 0;
  bool is_list = false;  ///< whether the answers came as a list, even if there are only two
};

/// The keys by which rows are compared with each other.
struct RowKeys {
  static constexpr uint64_t kSide = 1;  ///< the only bit in which two rows that contradict each other differ
  static constexpr uint64_t kIsRater = 2;  ///< set for a vote or a thumb, which is one rater's opinion

  uint64_t content = 0;  ///< equal for exact copies
  uint64_t split = 0;    ///< a key for the row's value of `data.split_by`, or 0 if it has none
};

/// A prompt with any number of answers, the best first. It only points to its tokens, usually in a file.
struct Example {
  TokenSpan prompt;
  std::vector<Answer> answers;
  int64_t row = 0;          ///< the row's number, from 1, over all the files of its source
  uint64_t prompt_key = 0;  ///< equal for equal prompts, however they are later cut
  /// The summed log-prob of each of `answers` under the reference; empty until it is scored.
  std::vector<double> reference_logps;
  int64_t unit = 0;  ///< in a private run, the number of the privacy unit that it belongs to
  RowFacts facts{};
  uint64_t conversation_key = 0;  ///< see conversation_key()
  Example* mismatch = nullptr;    ///< this prompt with another row's answer, if the objective has a baseline
  double baseline = 0;            ///< set by Objective::prepare()
  RowKeys keys{};
  double source_weight = 1;  ///< how many times an epoch takes it
  int64_t teacher_row =
      0;  ///< in distillation, where TeacherStates has its first scored token; the others follow

  /// The parts of each answer.
  [[nodiscard]] std::vector<std::span<const Answer>> whole_answers() const {
    std::vector<std::span<const Answer>> wholes;
    for (const Answer& part : answers) {
      const size_t earlier = part.continues && !wholes.empty() ? wholes.back().size() : 0;
      (earlier > 0 ? wholes.back() : wholes.emplace_back()) = {&part - earlier, earlier + 1};
    }
    return wholes;
  }
  [[nodiscard]] int64_t answer_tokens() const {
    int64_t count = 0;
    for (const Answer& answer : answers) count += std::ssize(answer);
    return count;
  }
  /// The tokens as other trainers count them: the prompt once with each answer.
  [[nodiscard]] int64_t tokens() const { return std::ssize(prompt) * std::ssize(answers) + answer_tokens(); }
  /// The length of the prompt with the longest answer.
  [[nodiscard]] int64_t longest_text() const {
    return std::ssize(prompt) + std::ssize(*std::ranges::max_element(answers, {}, &TokenSpan::size));
  }
};

/// The scored tokens of all the parts of one answer.
inline int64_t scored_tokens(std::span<const Answer> parts) {
  int64_t count = 0;
  for (const Answer& part : parts) count += part.scored;
  return count;
}

inline int64_t most_answers(std::span<const Example> examples) {
  int64_t most = 0;
  for (const Example& example : examples) most = std::max(most, std::ssize(example.answers));
  return most;
}

/// Removes the examples or the prompts of those rows, which must be sorted.
template <class Item>
void erase_rows(std::vector<Item>& items, std::span<const int64_t> rows) {
  std::erase_if(items, [&](const Item& item) { return std::ranges::binary_search(rows, item.row); });
}

/// The fields of an Answer other than its tokens, in a form that owns them.
struct AnswerMarks {
  std::vector<float> weights{};
  double label = 0;
  bool continues = false;

  bool operator==(const AnswerMarks&) const = default;
};

/// An example that owns its tokens, as the Encoder returns it.
struct Encoded {
  Tokens prompt;
  std::vector<Tokens> answers;
  uint64_t prompt_key = 0;
  /// The marks of each answer. If it is empty, the answers are scored whole, and each beats the next.
  std::vector<AnswerMarks> marks{};
  RowFacts facts{};
  uint64_t conversation_key = 0;

  /// An Example that points into this object, which must outlive it.
  [[nodiscard]] Example view(int64_t row = 0) const {
    Example example{.prompt = prompt,
                    .answers = {},
                    .row = row,
                    .prompt_key = prompt_key,
                    .reference_logps = {},
                    .facts = facts,
                    .conversation_key = conversation_key};
    for (size_t index = 0; index < answers.size(); ++index) {
      Answer& answer = example.answers.emplace_back(
          answers[index], marks.empty() ? std::span<const float>() : marks[index].weights);
      answer.label = marks.empty() ? 1 - static_cast<double>(index) : marks[index].label;
      answer.continues = !marks.empty() && marks[index].continues;
    }
    return example;
  }
};

/// Views of `encoded`, which must outlive them.
inline std::vector<Example> examples_of(const std::vector<Encoded>& encoded) {
  std::vector<Example> examples;
  for (const Encoded& each : encoded) examples.push_back(each.view(std::ssize(examples) + 1));
  return examples;
}

/// A step or a micro-batch. The examples belong to a Dataset.
using Batch = std::vector<Example*>;
using BatchView = std::span<Example* const>;

/// The scored tokens of all the examples' answers.
inline int64_t scored_tokens(BatchView examples) {
  int64_t count = 0;
  for (const Example* example : examples) count += scored_tokens(example->answers);
  return count;
}

}  // namespace prefopt
