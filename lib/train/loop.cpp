#include "train/loop.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "train/reference.h"

namespace prefopt {
namespace {

constexpr int64_t kMostSkipsInARow = 3;

StepReport take_step(const Trainer& trainer, int64_t step, BatchView examples) {
  const auto& [sampler, collator, decoder, objective, runner, optimizer, schedule, reference] = trainer;
  const Stopwatch stopwatch;
  const RowCounts rows = runner.accumulate(examples, step);
  // The norm's copy is queued ahead of that of the metrics, which is the step's one wait for the device.
  const at::Tensor norm_on_host = optimizer.gradient_norm().to(at::kCPU, at::kDouble, true);
  Json metrics = runner.take_metrics(examples);
  const auto norm = norm_on_host.item<double>();
  const bool finite = std::isfinite(norm) && std::isfinite(metrics["loss"].get<double>());
  if (finite) {
    optimizer.step(schedule.rate(step), norm);
  } else {
    optimizer.skip();
  }
  return {.step = step,
          .is_last = step == schedule.steps,
          .skipped = !finite,
          .epoch = ratio(step, sampler.steps_per_epoch()),
          .learning_rate = schedule.rate(step),
          .gradient_norm = norm,
          .metrics = std::move(metrics),
          .examples = examples,
          .rows = rows,
          .seconds = stopwatch.seconds()};
}

}  // namespace

LoopTotals run_loop(const Trainer& trainer, std::span<Hook* const> hooks) {
  LoopTotals totals;
  for (Hook* hook : hooks) hook->on_start();
  if (trainer.reference != nullptr) {
    const Stopwatch stopwatch;
    score_run(*trainer.reference, trainer.collator, trainer.sampler, trainer.schedule.steps);
    totals.reference_seconds = stopwatch.seconds();
  }
  for (Hook* hook : hooks) hook->on_first_step();

  int64_t skips_in_a_row = 0;
  for (int64_t step = 1; step <= trainer.schedule.steps; ++step) {
    const Batch examples = trainer.sampler.step(step);
    StepReport report = take_step(trainer, step, examples);
    totals.step_seconds += report.seconds;
    totals.skipped_steps += report.skipped ? 1 : 0;
    skips_in_a_row = report.skipped ? skips_in_a_row + 1 : 0;
    const bool hopeless = skips_in_a_row == std::min(kMostSkipsInARow, trainer.schedule.steps);
    report.is_last &= !hopeless;
    if (report.skipped) warn(fmt::format("step {} was skipped: its loss or gradient is not finite", step));
    for (Hook* hook : hooks) hook->on_step(report);
    if (hopeless) {
      throw RunError(
          "stopped at step {}: the loss or gradient was not finite {} times in a row; lower "
          "training.learning_rate, "
          "or check the model and the data",
          step, skips_in_a_row);
    }
  }
  return totals;
}

}  // namespace prefopt
