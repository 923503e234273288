#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "text/token.h"

namespace prefopt {

/// A prompt with any number of answers; a pair has the chosen and then the rejected one. The tokens lie
/// elsewhere: in a run, in a mapped file.
struct Example {
  TokenSpan prompt;
  std::vector<TokenSpan> answers;
  int64_t row = 0;          ///< the row's number, from 1, over all the files of its source
  uint64_t prompt_key = 0;  ///< equal for equal prompts, however they are later cut
  /// Each answer's summed log-prob under the reference; empty until it is scored.
  std::vector<double> reference_logps;
  int64_t unit = 0;  ///< in a private run, the number of the privacy unit that it belongs to

  [[nodiscard]] int64_t answer_tokens() const {
    int64_t count = 0;
    for (const TokenSpan answer : answers) count += std::ssize(answer);
    return count;
  }
  /// The tokens as other trainers count them: the prompt once with each answer.
  [[nodiscard]] int64_t tokens() const { return std::ssize(prompt) * std::ssize(answers) + answer_tokens(); }
  /// The length of the prompt with the longest answer.
  [[nodiscard]] int64_t longest_text() const {
    return std::ssize(prompt) + std::ssize(*std::ranges::max_element(answers, {}, &TokenSpan::size));
  }
  /// The length of its stream, if it ran alone. An answer's last token is a target and never an input.
  [[nodiscard]] int64_t stream_tokens(bool share_prefix) const {
    return (share_prefix ? std::ssize(prompt) + answer_tokens() : tokens()) - std::ssize(answers);
  }
};

inline int64_t most_answers(std::span<const Example> examples) {
  int64_t most = 0;
  for (const Example& example : examples) most = std::max(most, std::ssize(example.answers));
  return most;
}

/// An example that owns its tokens, as a row is encoded.
struct Encoded {
  Tokens prompt;
  std::vector<Tokens> answers;
  uint64_t prompt_key = 0;
};

/// Views of `encoded`, which must outlive them.
inline std::vector<Example> examples_of(const std::vector<Encoded>& encoded) {
  std::vector<Example> examples;
  for (const auto& [prompt, answers, key] : encoded)
    examples.push_back({prompt, {answers.begin(), answers.end()}, std::ssize(examples) + 1, key, {}});
  return examples;
}

/// A step or a micro-batch. The examples belong to a Dataset.
using Batch = std::vector<Example*>;
using BatchView = std::span<Example* const>;

}  // namespace prefopt
