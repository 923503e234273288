#include "run/hooks/evaluation_hook.h"

#include "base/progress.h"
#include "batch/mismatches.h"
#include "device/profile.h"
#include "infer/scoring.h"
#include "report/evaluation.h"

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
  const bool is_due = (every_ && step % *every_ == 0) || step == trainer_.last_step();
  if (step == 0 || (is_due && !trainer_.ends_run(step))) run();
}

void EvaluationHook::run() {
  const int64_t step = state_.step;
  if (examples_.empty() || state_.evaluated_step == step) return;
  const Phase phase("evaluation", Phase::Kind::aside);
  auto scores = reference_.scores_of_starting_policy();
  double baseline = 0;
  if (!scores) {
    Scorer scorer(trainer_.decoder(), trainer_.collator(), trainer_.group(), pause_);
    scores = scorer.score_all(examples_);
    if (const Batch mismatches = mismatches_of(examples_); !mismatches.empty())
      baseline = kl_baseline(mismatches, scorer.score_all(mismatches));
  }
  const Objective& objective = trainer_.objective();
  state_.latest_evaluation =
      summarize_held_out(data_, evaluate_scores(objective, examples_, *scores, baseline),
                         [&](BatchView part) { return objective.divisor(part); });
  std::string text = fmt::format("evaluation at step {}:", step);
  for (const std::string name : {"loss", "rewards/accuracies", "label_accuracy", "preference_accuracy"}) {
    // Before the first step every reward may be zero.
    const Json& value = member(state_.latest_evaluation, "eval_" + name);
    if (value.is_number() &&
        (step > 0 || objective.trains_reward_model() || name == "loss" || name == "preference_accuracy"))
      text += fmt::format("  {} {:.4f}", name, value.get<double>());
  }
  state_.evaluated_step = step;
  if (step == 0) state_.first_evaluation = state_.latest_evaluation;
  Json line{{"step", step}, {"epoch", trainer_.sampler().epoch_at(step)}};
  line.update(state_.latest_evaluation);
  file_.append(line);
  notice(text);
}

}  // namespace prefopt
