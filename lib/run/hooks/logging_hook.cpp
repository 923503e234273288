#include "run/hooks/logging_hook.h"

#include <fmt/ranges.h>

#include "base/arithmetic.h"
#include "base/os/machine.h"
#include "model/flops.h"

namespace prefopt {

LoggingHook::LoggingHook(MetricsFile& file, int64_t every, const Trainer& trainer, RunState& state,
                         const LoadedModel& policy)
    : file_(file),
      every_(every),
      trainer_(trainer),
      state_(state),
      spec_(policy.spec),
      adapter_size_(policy.adapter ? policy.adapter->spec.factor_macs() : 0),
      peak_flops_(policy.backend.peak_flops() * trainer.group().size()) {}

void LoggingHook::on_start() {
  if (trainer_.group().leads()) file_.open(state_.step, state_.evaluated_step, std::ssize(state_.rounds));
  startup_seconds_ = process_age_seconds();
}

void LoggingHook::before_step() {
  if (progress_) return;
  progress_.emplace("step", trainer_.source().last_step(),
                    file_.disclosure().allows_times() ? Progress::Unit::count : Progress::Unit::untimed,
                    state_.step);
}

Json LoggingHook::line_of(const StepReport& step) const {
  int64_t tokens = 0;
  for (const Example* example : step.examples) tokens += example->tokens();
  const double flops =
      training_flops(spec_, step.trained, trainer_.objective().scores_prompt(), adapter_size_);
  Json line{{"step", step.step}, {"epoch", step.epoch}};
  line.update(step.metrics);
  line.update(
      Json{{"learning_rate", step.learning_rate},
           {"grad_norm", step.gradient_norm},
           {"tokens", tokens},
           {"tokens_computed", step.computed_tokens},
           {"padding_fraction", ratio(step.padding_tokens, std::max<int64_t>(step.computed_tokens, 1))},
           {"compile/plans", trainer_.graphs().count()},
           {"memory/peak_bytes", step.peak_bytes},
           {"perf/seconds_per_step", step.seconds},
           {"perf/pairs_per_second", static_cast<double>(step.examples.size()) / step.seconds},
           {"perf/tokens_per_second", static_cast<double>(tokens) / step.seconds},
           {"perf/mfu", flops / step.seconds / peak_flops_}});
  if (trainer_.group().size() > 1)
    line.update(
        Json{{"perf/wait_fraction", step.wait_seconds / step.seconds}, {"perf/imbalance", step.imbalance}});
  if (step.skipped) line["skipped"] = true;
  return line;
}

void LoggingHook::on_step(const StepReport& report) {
  if (!trainer_.group().leads()) return;
  const Json& line = state_.latest_line = file_.disclosure().metrics(line_of(report));
  const bool ends_round = report.step == trainer_.source().last_step();
  const bool logged = report.step % every_ == 0 || ends_round || report.skipped;
  if (logged) file_.append(line);

  std::vector<std::string> shown;
  for (const auto& [key, format] :
       {line.contains("reward") ? std::pair{"reward", "reward {:.3f}"} : std::pair{"loss", "loss {:.4f}"},
        {"agreement", "agreement {:.2f}"},
        {"tied_share", "tied {:.2f}"},
        {"cut_share", "cut {:.2f}"},
        {"length", "length {:.0f}"},
        {"tool_calls", "calls {:.1f}"},
        {"failed_call_share", "failed {:.2f}"},
        {"rewards/accuracies", "accuracy {:.2f}"},
        {"label_accuracy", "accuracy {:.2f}"},
        {"privacy/epsilon", "epsilon {:.3f}"},
        {"perf/tokens_per_second", "{:.0f} tokens/s"}}) {
    if (member(line, key).is_number())
      shown.push_back(fmt::format(fmt::runtime(format), line[key].get<double>()));
  }
  if (progress_) progress_->report(report.step, fmt::to_string(fmt::join(shown, "  ")), logged);
  if (ends_round) progress_.reset();
}

}  // namespace prefopt
