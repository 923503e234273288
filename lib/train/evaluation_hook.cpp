#include "train/evaluation_hook.h"

#include "base/progress.h"
#include "infer/scoring.h"

namespace prefopt {

EvaluationHook::EvaluationHook(MetricsFile& file, std::optional<int64_t> every, const Trainer& trainer,
                               std::span<Example> examples)
    : file_(file), every_(every), trainer_(trainer), examples_(batch_of(examples)) {}

void EvaluationHook::on_start() {
  run(0, 0);
  first_ = latest_;
}

void EvaluationHook::on_step(const StepReport& report) {
  if (report.is_last || (every_ && report.step % *every_ == 0)) run(report.step, report.epoch);
}

void EvaluationHook::run(int64_t step, double epoch) {
  if (examples_.empty()) return;
  const Json metrics = evaluate(trainer_.decoder, trainer_.collator, trainer_.objective, examples_,
                                step == 0 && trainer_.reference != nullptr);
  std::string text = fmt::format("evaluation at step {}:", step);
  for (const auto& [name, value] : metrics.items()) {
    latest_["eval_" + name] = value;
    if (name == "loss" || name == "preference_accuracy")
      text += fmt::format("  {} {:.4f}", name, value.get<double>());
  }
  Json line{{"step", step}, {"epoch", epoch}};
  line.update(latest_);
  file_.append(line);
  notice(text);
}

}  // namespace prefopt
