#include "train/logging_hook.h"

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
  progress_.emplace("step", trainer_.schedule.steps, Progress::Unit::count, state_.step);
}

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
                   {"memory/peak_bytes", report.peak_bytes},
                   {"perf/seconds_per_step", report.seconds},
                   {"perf/pairs_per_second", static_cast<double>(report.examples.size()) / report.seconds},
                   {"perf/tokens_per_second", static_cast<double>(tokens) / report.seconds},
                   {"perf/mfu", flops / report.seconds / peak_flops_}});
  if (const int ranks = trainer_.group.size(); ranks > 1) {
    const Collator& collator = trainer_.collator;
    line["perf/wait_fraction"] = report.wait_seconds / report.seconds;
    line["perf/imbalance"] =
        ratio(collator.cost(collator.deal(report.examples)[0]) * ranks, collator.cost(report.examples)) - 1;
  }
  if (report.skipped) line["skipped"] = true;
  return line;
}

void LoggingHook::on_step(const StepReport& report) {
  if (!trainer_.group.leads()) return;
  const Json& line = state_.latest_line = line_of(report);
  const bool logged = report.step % every_ == 0 || report.is_last || report.skipped;
  if (logged) file_.append(line);

  std::string detail = fmt::format("loss {:.4f}", line["loss"].get<double>());
  if (line.contains("rewards/accuracies"))
    detail += fmt::format("  accuracy {:.2f}", line["rewards/accuracies"].get<double>());
  detail += fmt::format("  {:.0f} tokens/s", line["perf/tokens_per_second"].get<double>());
  if (progress_) progress_->report(report.step, detail, logged);
  if (report.is_last) progress_.reset();
}

}  // namespace prefopt
