#include "run/hooks/evaluation_hook.h"

#include "base/console/progress.h"
#include "model/device/profile.h"
#include "report/metrics/evaluation.h"
#include "train/objective/held_out.h"

namespace prefopt {

EvaluationHook::EvaluationHook(MetricsFile& file, std::optional<int64_t> every, const Trainer& trainer,
                               Reference& reference, RunState& state, Dataset& data,
                               std::function<void()> pause)
    : file_(file),
      every_(every),
      trainer_(trainer),
      reference_(reference),
      state_(state),
      data_(data),
      examples_(batch_of(data.eval)),
      pause_(std::move(pause)) {}

void EvaluationHook::run_if_due() {
  const int64_t step = state_.step;
  const bool is_due = (every_ && step % *every_ == 0) || step == trainer_.source().last_step();
  if (step == 0 || (is_due && !trainer_.source().ends_run(step))) run();
}

void EvaluationHook::run() {
  const int64_t step = state_.step;
  if (examples_.empty() || state_.evaluated_step == step) return;
  const Phase phase("evaluation", Phase::Kind::aside);
  const Objective& objective = trainer_.objective();
  Scorer scorer(trainer_.decoder(), trainer_.collator(), trainer_.group(), pause_);
  const auto scores = reference_.scores_of_starting_policy();
  state_.latest_evaluation = summarize_held_out(data_,
                                                scores ? evaluate_scores(objective, examples_, *scores)
                                                       : evaluate_examples(objective, examples_, scorer),
                                                [&](BatchView part) { return objective.divisor(part); });
  std::string text = fmt::format("evaluation at step {}:", step);
  for (const std::string name : {"loss", "rewards/accuracies", "label_accuracy", "preference_accuracy"}) {
    // Before the first step every reward may be zero.
    const Json& value = member(state_.latest_evaluation, "eval_" + name);
    if (value.is_number() &&
        (step > 0 || name == "loss" || !describe_accuracy(state_.latest_evaluation, name).empty()))
      text += fmt::format("  {} {:.4f}", name, value.get<double>());
  }
  state_.evaluated_step = step;
  if (step == 0) state_.first_evaluation = state_.latest_evaluation;
  Json line{{"step", step}, {"epoch", trainer_.source().epoch_at(step)}};
  line.update(state_.latest_evaluation);
  file_.append(line);
  notice(text);
}

}  // namespace prefopt
