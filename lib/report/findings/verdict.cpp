#include "report/findings/verdict.h"

#include <cmath>

#include "base/text/unicode.h"
#include "config/objectives.h"
#include "report/findings/warnings.h"
#include "report/metrics/evaluation.h"

namespace prefopt {

namespace {

constexpr const char* kUnknown = "nothing shows whether the model got better";
constexpr const char* kLowerRate = "try a lower training.learning_rate";

/// A run's held-out figures before training, and for the model that it leaves.
struct HeldOutFigures {
  [[nodiscard]] double before(const std::string& name) const {
    return member_or<double>(run.first_evaluation, "eval_" + name, NAN);
  }
  [[nodiscard]] double after(const std::string& name) const {
    return member_or<double>(run.final_evaluation(), "eval_" + name, NAN);
  }
  [[nodiscard]] std::string share(const std::string& name) const {
    return percent_with_interval([&](const std::string& its) { return after(its); }, name);
  }

  /// The verdict on a figure whose plausible values, from `low` to `high`, are better above `start`.
  [[nodiscard]] Verdict judge(double low, double high, double start, std::string evidence) const {
    const bool overfits = has_rising_loss(run) && !run.summary.best;
    if (high < start) return {"the model got worse", std::move(evidence), kLowerRate};
    if (!(low > start))
      return {"the model did not clearly get better", std::move(evidence),
              overfits ? "try fewer steps or a lower training.learning_rate"
                       : "try more rows or a higher training.learning_rate, or hold out more rows"};
    return {"the model got better", std::move(evidence),
            !run.is_finished() ? "let the run finish"
            : overfits         ? "its held-out loss is rising, so try fewer steps"
            : has_reward_head(run.config.objective)
                ? "try it on new answers with `prefopt score`"
                : "read its answers beside the starting model's with `prefopt compare`",
            true};
  }

  const RunRecord& run;
};

Verdict judge_reward(const HeldOutFigures& figures) {
  const std::string evidence =
      std::isnan(figures.after("pass_rate"))
          ? fmt::format("its held-out reward went from {:.3g} to {:.3g} ({:.3g} to {:.3g})",
                        figures.before("reward"), figures.after("reward"), figures.after("reward_low"),
                        figures.after("reward_high"))
          : fmt::format("its held-out reward went from {:.3g} to {:.3g}, and its pass rate from {} to {}",
                        figures.before("reward"), figures.after("reward"),
                        percent(figures.before("pass_rate")), figures.share("pass_rate"));
  return figures.judge(figures.after("reward_low"), figures.after("reward_high"), figures.before("reward"),
                       evidence);
}

Verdict judge_pairs(const HeldOutFigures& figures) {
  const std::string name = "rewards/accuracies";
  // Against its reference, or with a new reward head, an untrained model is right by chance.
  const bool starts_at_chance = describe_accuracy(figures.run.first_evaluation, name).empty();
  const double start = starts_at_chance                                ? 0.5
                       : has_reward_head(figures.run.config.objective) ? std::max(figures.before(name), 0.5)
                                                                       : figures.before(name);
  const double by_length = std::max(figures.after("baseline/longer"), figures.after("baseline/shorter"));
  Verdict verdict = figures.judge(
      figures.after(name + "_low"), figures.after(name + "_high"), start,
      fmt::format("its reward accuracy on {:.0f} held-out rows is {}, against {} {} and {} by length alone",
                  figures.after("data/rows"), figures.share(name), percent(start),
                  starts_at_chance ? "by chance" : "before", percent(by_length)));
  if (!verdict.is_better || figures.after(name) > by_length) return verdict;
  return {"the model may have learnt only the answers' length", verdict.evidence,
          "balance the lengths in the data, or train on more rows"};
}

Verdict judge_without_held_out_rows(const RunRecord& run) {
  const Change reward = run.change_of("reward");
  if (!run.config.online.judge.empty() && run.config.online.has_only_relative_judges())
    return {kUnknown, "the judge only compares a prompt's answers with each other",
            "run `prefopt compare` on new prompts"};
  return {kUnknown,
          std::isnan(reward.last)
              ? "the run has no held-out rows"
              : fmt::format("the reward went from {:.3g} to {:.3g}, but only on training prompts",
                            reward.first, reward.last),
          run.config.privacy.is_enabled() || has_rounds(run.config)
              ? "name rows in data.eval, or run `prefopt compare`"
              : "set data.eval_fraction=0.1, or run `prefopt compare`"};
}

}  // namespace

std::string Verdict::sentence() const {
  return fmt::format("{}{}: {}; {}.", to_upper(outcome.substr(0, 1)), outcome.substr(1), evidence, advice);
}

Verdict judge_run(const RunRecord& run) {
  const HeldOutFigures figures{run};
  if (has_collapsed(run.summary.best ? run.as_of_best() : run))
    return {"the model probably got worse", "its log-probs or its answers show that it is losing its fluency",
            kLowerRate};
  if (run.config.data.eval.empty() && run.config.data.eval_fraction == 0)
    return judge_without_held_out_rows(run);
  if (run.last_evaluation.empty())
    return {kUnknown, "it has not been evaluated since training began",
            "let the run finish, or set output.eval_steps"};
  if (member(run.final_evaluation(), "step") == 0)
    return {"the model did not get better", "no evaluation beat the starting model's",
            "try another training.learning_rate, or more rows"};
  if (!std::isnan(figures.after("reward"))) return judge_reward(figures);
  if (std::isnan(figures.after("loss")))
    return {"the model got worse", "its held-out loss is not finite", kLowerRate};
  // An accuracy counts only the signs of the changes, however small they are.
  const auto has_hardly_moved = [&](const char* name) {
    return std::abs(figures.after(name) / figures.before(name) - 1) < 1e-3;
  };
  if (has_hardly_moved("logps/chosen") && has_hardly_moved("logps/rejected"))
    return {"the model has hardly changed", "its held-out log-probs moved by under 0.1%",
            "try a higher training.learning_rate, or more steps"};
  if (!std::isnan(figures.after("rewards/accuracies"))) return judge_pairs(figures);
  if (const double guess = figures.after("baseline/commoner_label"); !std::isnan(guess))
    return figures.judge(
        figures.after("label_accuracy_low"), figures.after("label_accuracy_high") < 0.5 ? 0 : 1, guess,
        fmt::format("its label accuracy on {:.0f} held-out rows is {}, against {} for the commoner label",
                    figures.after("data/rows"), figures.share("label_accuracy"), percent(guess)));
  // The loss has no interval, so a change of under 2% counts as none.
  const double gain = figures.before("loss") - figures.after("loss"),
               noise = 0.02 * std::abs(figures.before("loss"));
  std::string evidence =
      fmt::format("its loss on {:.0f} held-out rows went from {:.3f} to {:.3f}", figures.after("data/rows"),
                  figures.before("loss"), figures.after("loss"));
  if (has_teacher(run.config.objective))
    evidence += fmt::format(", and its agreement with the teacher from {} to {}",
                            percent(figures.before("agreement")), percent(figures.after("agreement")));
  return figures.judge(gain - noise, gain + noise, 0, evidence);
}

}  // namespace prefopt
