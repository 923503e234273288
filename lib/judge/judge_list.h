#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "judge/judge.h"

namespace prefopt {

/// The judges of `online.judge`. An answer's score is the weighted sum of those that give a verdict on it.
class JudgeList {
 public:
  /// The judges that one call of score() asks.
  enum class Subset : uint8_t { all, overlapping, others };

  using RewardModelOpener = std::function<std::unique_ptr<Judge>(const std::string& name)>;

  JudgeList() = default;
  /// Opens the judges. A reward model needs LibTorch, so the caller opens those.
  JudgeList(std::span<const JudgeConfig> configs, JudgeUse use, const RewardModelOpener& open_reward_model);

  /// Refuses a row whose right answer is malformed, or that no judge scores.
  void check_row(const PromptRow& prompt) const;
  /// Refuses a judge that scores no row, and tries each on one answer. All failures are InputErrors.
  void prepare(std::span<const PromptRow* const> prompts);
  /// Fills the groups' `parts`, and then the `scores` or the `refusal` of each group that has all of them. It
  /// fails and stops as Judge::score() does. With `skips_relative`, relative judges give no verdict.
  void score(std::span<AnswerGroup> groups, Subset subset = Subset::all, bool skips_relative = false);

  /// Whether an answer passes: the checkers and commands with the greatest weight all give it 1 or more.
  /// At equal weight, checkers decide ahead of commands. Nothing if none of them has scored it.
  [[nodiscard]] std::optional<bool> passes(const AnswerGroup& group, size_t answer) const;

  [[nodiscard]] std::vector<std::string> names() const;
  /// Whether a score says nothing outside its group, since a judge only compares the group's answers.
  [[nodiscard]] bool is_relative() const;
  /// The number of weight elements that the judges hold on the run's device.
  [[nodiscard]] int64_t weight_elements() const;

 private:
  struct Member {
    std::unique_ptr<Judge> judge;
    std::string name;
    double weight;
    bool can_pass;
    bool is_checker;
  };

  void take_part(size_t member, AnswerGroup& group) const;

  std::vector<Member> members_;
};

}  // namespace prefopt
