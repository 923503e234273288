#include "train/evaluation_hook.h"

#include "base/progress.h"
#include "device/profile.h"
#include "infer/scoring.h"

namespace prefopt {

EvaluationHook::EvaluationHook(MetricsFile& file, std::optional<int64_t> every, const Trainer& trainer,
                               RunState& state, std::span<Example> examples)
    : file_(file), every_(every), trainer_(trainer), state_(state), examples_(batch_of(examples)) {}

void EvaluationHook::run_if_due() {
  const int64_t step = state_.step;
  if (step == 0 || (every_ && step % *every_ == 0 && step < trainer_.last_step)) run();
}

void EvaluationHook::run() {
  const int64_t step = state_.step;
  if (examples_.empty() || state_.evaluated_step == step) return;
  const Phase phase("evaluation", Phase::Kind::aside);
  const Scorer scorer{trainer_.decoder,           trainer_.collator, trainer_.group, trainer_.pause, false,
                      trainer_.reference_identity};
  const Json metrics =
      scorer.evaluate(trainer_.objective, examples_, step == 0 && trainer_.reference != nullptr);
  std::string text = fmt::format("evaluation at step {}:", step);
  for (const auto& [name, value] : metrics.items()) {
    state_.latest_evaluation["eval_" + name] = value;
    if (name == "loss" || name == "preference_accuracy")
      text += fmt::format("  {} {:.4f}", name, value.get<double>());
  }
  state_.evaluated_step = step;
  if (step == 0) state_.first_evaluation = state_.latest_evaluation;
  Json line{{"step", step}, {"epoch", trainer_.sampler.epoch_at(step)}};
  line.update(state_.latest_evaluation);
  file_.append(line);
  notice(text);
}

}  // namespace prefopt
