#include "train/logging_hook.h"

#include "base/arithmetic.h"
#include "model/flops.h"

namespace prefopt {

LoggingHook::LoggingHook(MetricsFile& file, int64_t every, const Trainer& trainer, const ModelSpec& spec,
                         int64_t adapter_size, const ops::Backend& backend)
    : file_(file),
      every_(every),
      trainer_(trainer),
      spec_(spec),
      adapter_size_(adapter_size),
      backend_(backend),
      peak_flops_(backend.peak_flops()) {}

void LoggingHook::on_first_step() { progress_.emplace("step", trainer_.schedule.steps); }

Json LoggingHook::line_of(const StepReport& report) const {
  int64_t tokens = 0;
  for (const Example* example : report.examples) tokens += example->tokens();
  const double flops =
      training_flops(spec_, report.examples, trainer_.objective.scores_prompt(), adapter_size_);
  Json line{{"step", report.step}, {"epoch", report.epoch}};
  line.update(report.metrics);
  line.update(Json{{"grad_norm", report.gradient_norm},
                   {"learning_rate", report.learning_rate},
                   {"tokens", tokens},
                   {"tokens_computed", report.rows.computed},
                   {"padding_fraction", ratio(report.rows.padding, report.rows.computed)},
                   {"compile/plans", trainer_.runner.plan_count()},
                   {"memory/peak_bytes", backend_.peak_bytes()},
                   {"perf/seconds_per_step", report.seconds},
                   {"perf/pairs_per_second", static_cast<double>(report.examples.size()) / report.seconds},
                   {"perf/tokens_per_second", static_cast<double>(tokens) / report.seconds},
                   {"perf/mfu", flops / report.seconds / peak_flops_}});
  if (report.skipped) line["skipped"] = true;
  return line;
}

void LoggingHook::on_step(const StepReport& report) {
  latest_ = line_of(report);
  const bool logged = report.step % every_ == 0 || report.is_last || report.skipped;
  if (logged) file_.append(latest_);

  std::string detail = fmt::format("loss {:.4f}", latest_["loss"].get<double>());
  if (latest_.contains("rewards/accuracies"))
    detail += fmt::format("  accuracy {:.2f}", latest_["rewards/accuracies"].get<double>());
  detail += fmt::format("  {:.0f} tokens/s", latest_["perf/tokens_per_second"].get<double>());
  if (progress_) progress_->report(report.step, detail, logged);
  if (report.is_last) progress_.reset();
}

}  // namespace prefopt
