#pragma once

#include <memory>
#include <set>

#include "data/generation.h"
#include "data/rows/prompt_row.h"

namespace prefopt {

/// Several answers to one prompt.
struct AnswerGroup {
  void add(const Generation& made) {
    answers.push_back(made.text);
    if (!made.has_stopped) cut.insert(answers.size() - 1);
  }

  const PromptRow* prompt;
  std::vector<std::string> answers;
  std::vector<double> scores{};  ///< one for each answer, once it is judged; finite, and higher is better
  std::set<size_t> cut{};        ///< the places of the answers that hit the token limit
  std::string refusal{};         ///< why the judge gave no verdict, in which case there are no scores
};

/// Scores a model's answers.
class Judge {
 public:
  Judge() = default;
  Judge(const Judge&) = delete;
  Judge& operator=(const Judge&) = delete;
  virtual ~Judge() = default;

  /// Fetches and checks all that judging needs, so that a mistake is found before any sampling.
  virtual void prepare(const PromptRow& /*example*/) {}
  /// Scores the groups. A failure is a RunError, and a request to stop ends it early. Either way, the
  /// groups that have scores keep them.
  virtual void score(std::span<AnswerGroup> groups) = 0;

  /// Whether a score only compares an answer with the others of its group.
  [[nodiscard]] virtual bool is_relative() const { return false; }
  /// The elements of the weights that it holds on the run's device while it scores.
  [[nodiscard]] virtual int64_t weight_elements() const { return 0; }
};

/// A program, which gets a line of JSON for each answer and prints a number for each.
std::unique_ptr<Judge> command_judge(const JudgeConfig& config);
/// An OpenAI-compatible chat endpoint, which is asked about each pair of answers in both orders. An answer's
/// score is the share of those questions that it wins. It fails if it gives no verdict on over a fifth of the
/// groups.
std::unique_ptr<Judge> endpoint_judge(const JudgeConfig& config);

}  // namespace prefopt
