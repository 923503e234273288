#include "train/logging_hook.h"

#include <fmt/ranges.h>

#include "base/arithmetic.h"
#include "model/flops.h"

namespace prefopt {

LoggingHook::LoggingHook(MetricsFile& file, int64_t every, const Trainer& trainer, RunState& state,
                         const ModelSpec& spec, int64_t adapter_size)
    : file_(file),
      every_(every),
      trainer_(trainer),
      state_(state),
      spec_(spec),
      adapter_size_(adapter_size),
      peak_flops_(trainer.decoder.backend().peak_flops() * trainer.group.size()) {}

void LoggingHook::on_first_step() {
  progress_.emplace("step", trainer_.last_step,
                    trainer_.hides_data ? Progress::Unit::untimed : Progress::Unit::count, state_.step);
}

Json LoggingHook::metrics_of(const StepReport::Detail& step) const {
  int64_t tokens = 0;
  for (const Example* example : step.examples) tokens += example->tokens();
  const double flops =
      training_flops(spec_, step.examples, trainer_.objective.scores_prompt(), adapter_size_);
  Json metrics{{"grad_norm", step.gradient_norm},
               {"tokens", tokens},
               {"tokens_computed", step.rows.computed},
               {"padding_fraction", ratio(step.rows.padding, std::max<int64_t>(step.rows.computed, 1))},
               {"compile/plans", trainer_.runner.plan_count()},
               {"memory/peak_bytes", step.peak_bytes},
               {"perf/seconds_per_step", step.seconds},
               {"perf/pairs_per_second", static_cast<double>(step.examples.size()) / step.seconds},
               {"perf/tokens_per_second", static_cast<double>(tokens) / step.seconds},
               {"perf/mfu", flops / step.seconds / peak_flops_}};
  if (trainer_.group.size() > 1)
    metrics.update(
        Json{{"perf/wait_fraction", step.wait_seconds / step.seconds}, {"perf/imbalance", step.imbalance}});
  return metrics;
}

void LoggingHook::on_step(const StepReport& report) {
  if (!trainer_.group.leads()) return;
  Json& line = state_.latest_line = {{"step", report.step}, {"epoch", report.epoch}};
  line.update(report.metrics);
  line["learning_rate"] = report.learning_rate;
  if (report.detail) line.update(metrics_of(*report.detail));
  if (report.skipped) line["skipped"] = true;
  const bool logged = report.step % every_ == 0 || report.is_last || report.skipped;
  if (logged) file_.append(line);

  std::vector<std::string> shown;
  for (const auto& [key, format] : {std::pair{"loss", "loss {:.4f}"},
                                    {"rewards/accuracies", "accuracy {:.2f}"},
                                    {"privacy/epsilon", "epsilon {:.3f}"},
                                    {"perf/tokens_per_second", "{:.0f} tokens/s"}}) {
    if (line.contains(key)) shown.push_back(fmt::format(fmt::runtime(format), line[key].get<double>()));
  }
  if (progress_) progress_->report(report.step, fmt::to_string(fmt::join(shown, "  ")), logged);
  if (report.is_last) progress_.reset();
}

}  // namespace prefopt
