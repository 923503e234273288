#include "report/findings/reward.h"

#include <fmt/format.h>

#include <ranges>

#include "report/metrics/evaluation.h"
#include "report/metrics/statistics.h"

namespace prefopt {

namespace {

double held_out_figure(const Json& evaluation, const std::string& name) {
  return member_or<double>(evaluation, "eval_" + name, NAN);
}

}  // namespace

std::vector<std::string> find_reward_warnings(const RunRecord& run) {
  std::vector<std::string> warnings;
  if (const double failed = run.change_of("failed_call_share").last; failed >= 0.5)
    warnings.push_back(
        fmt::format("In the last steps, {} of the tool calls failed. Read their results in the episodes, and "
                    "check the server.",
                    percent(failed)));
  if (const double tied = run.change_of("tied_share").last; tied >= 0.9)
    warnings.push_back(fmt::format(
        "In the last steps, all the answers tied for {} of the prompts, so those taught nothing. {}",
        percent(tied),
        run.change_of("pass_rate").last > 0.5
            ? "The model has mostly solved them, so more training needs harder prompts."
            : "Add a judge that gives partial credit, use easier prompts, or raise online.samples."));
  if (const double cut = run.change_of("cut_share").last; cut >= 0.5)
    warnings.push_back(
        fmt::format("In the last steps, {} of the answers were cut off. Read them, and raise "
                    "online.max_tokens if they need the room.",
                    percent(cut)));
  const double before = held_out_figure(run.first_evaluation, "reward");
  const double after = held_out_figure(run.last_evaluation, "reward");
  if (held_out_figure(run.last_evaluation, "reward_high") < before) {
    warnings.push_back(
        fmt::format("The held-out reward fell, from {:.3g} to {:.3g}. Read the episodes, and lower "
                    "training.learning_rate or set objective.beta.",
                    before, after));
  } else if (held_out_figure(run.last_evaluation, "reward_low") <= before) {
    warnings.push_back(
        fmt::format("The held-out reward, {:.3g}, is not clearly above the starting model's {:.3g}. Train "
                    "for more steps or at a higher rate, or evaluate on more prompts.",
                    after, before));
  }
  return warnings;
}

}  // namespace prefopt
