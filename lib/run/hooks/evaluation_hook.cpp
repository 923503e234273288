#include "run/hooks/evaluation_hook.h"

#include "base/console/progress.h"
#include "model/device/profile.h"
#include "report/metrics/evaluation.h"
#include "train/objective/held_out.h"

namespace prefopt {

Metrics score_held_out(const Trainer& trainer, Reference& reference, Dataset& data,
                       const std::function<void()>& pause) {
  const Objective& objective = trainer.objective();
  const Batch examples = batch_of(data.eval);
  Scorer scorer(trainer.decoder(), trainer.collator(), trainer.group(), pause);
  const auto scores = reference.scores_of_starting_policy();
  return summarize_held_out(
      data,
      scores ? evaluate_scores(objective, examples, *scores) : evaluate_examples(objective, examples, scorer),
      [&](BatchView part) { return objective.divisor(part); });
}

void EvaluationHook::run_if_due() {
  const int64_t step = state_.step;
  const bool is_due = (every_ && step % *every_ == 0) || step == source_.last_step();
  if (step == 0 || (is_due && !source_.ends_run(step))) run();
}

void EvaluationHook::run() {
  const int64_t step = state_.step;
  if (!evaluate_ || state_.evaluated_step == step) return;
  const Phase phase("evaluation", Phase::Kind::aside);
  state_.latest_evaluation = evaluate_();
  std::string text = fmt::format("evaluation at step {}:", step);
  for (const std::string name : {"reward", "pass_rate", "loss", "rewards/accuracies", "label_accuracy",
                                 "preference_accuracy", "agreement"}) {
    // Before the first step every reward may be zero.
    const Json& value = member(state_.latest_evaluation, "eval_" + name);
    if (value.is_number() && (step > 0 || name.find("accurac") == std::string::npos ||
                              !describe_accuracy(state_.latest_evaluation, name).empty()))
      text += fmt::format("  {} {:.4f}", name, value.get<double>());
  }
  state_.evaluated_step = step;
  if (step == 0) state_.first_evaluation = state_.latest_evaluation;
  Json line{{"step", step}, {"epoch", source_.epoch_at(step)}};
  line.update(state_.latest_evaluation);
  file_.append(line);
  notice(text);
}

}  // namespace prefopt
