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
  std::set<size_t> cut{};        ///< the indices of the answers that hit the token limit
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
  /// Scores the groups. It throws a RunError on failure, and returns early on a request to stop. Either way,
  /// the groups that have scores keep them.
  virtual void score(std::span<AnswerGroup> groups) = 0;

  /// Whether a score only compares an answer with the others of its group.
  [[nodiscard]] virtual bool is_relative() const { return false; }
  /// The number of weight elements that the judge holds on the run's device while it scores.
  [[nodiscard]] virtual int64_t weight_elements() const { return 0; }
};

/// Makes a judge of a program, which gets a line of JSON for each answer and prints a number for each.
std::unique_ptr<Judge> command_judge(const JudgeConfig& config);
/// Makes a judge of an OpenAI-compatible chat endpoint, which compares each pair of answers in both orders.
/// An answer's score is its win rate. The judge fails if over a fifth of the groups get no verdict.
std::unique_ptr<Judge> endpoint_judge(const JudgeConfig& config);

}  // namespace prefopt
