#include "train/loop.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "train/reference.h"

namespace prefopt {
namespace {

constexpr int64_t kMostSkipsInARow = 3;

/// What a rank knows of a step, or what all of them know together.
struct Outcome {
  double gradient_norm = 0;
  RowCounts rows;
  int64_t peak_bytes = 0;
  double wait_seconds = 0;
};

/// Every rank works out the same from the same numbers, so all decide alike.
Outcome over_all_ranks(Group& group, const Outcome& own, bool is_sharded) {
  const std::vector<Json> each = group.gather(
      {own.gradient_norm, own.rows.computed, own.rows.padding, own.peak_bytes, own.wait_seconds});
  Outcome all;
  for (const Json& rank : each) {
    all.gradient_norm = std::hypot(all.gradient_norm, rank[0].get<double>());
    all.rows.computed += rank[1].get<int64_t>();
    all.rows.padding += rank[2].get<int64_t>();
    all.peak_bytes = std::max(all.peak_bytes, rank[3].get<int64_t>());
    all.wait_seconds += rank[4].get<double>() / group.size();
  }
  if (!is_sharded) all.gradient_norm = each[0][0];
  return all;
}

StepReport take_step(const Trainer& trainer, int64_t step, BatchView examples) {
  const auto& [group, sampler, collator, decoder, objective, runner, reducer, optimizer, schedule, reference,
               pause] = trainer;
  const Stopwatch stopwatch;
  const double waited_before = group.waited_seconds();
  const RowCounts rows =
      runner.accumulate(examples, step, [&](int64_t layer) { trainer.reducer.layer_done(layer); });
  reducer.finish();
  group.sum(runner.sums());
  // The norm's copy is queued ahead of that of the metrics, so that the host waits for the device once.
  const at::Tensor norm_on_host = optimizer.gradient_norm().to(at::kCPU, at::kDouble, true);
  Json metrics = runner.take_metrics(examples);
  const Outcome all = over_all_ranks(group,
                                     {norm_on_host.item<double>(), rows, decoder.backend().peak_bytes(),
                                      group.waited_seconds() - waited_before},
                                     reducer.is_sharded());

  const bool finite = std::isfinite(all.gradient_norm) && std::isfinite(metrics["loss"].get<double>());
  const double waited_so_far = group.waited_seconds();
  if (finite) {
    optimizer.step(schedule.rate(step), all.gradient_norm);
    reducer.share_weights();
  } else {
    optimizer.skip();
  }
  return {.step = step,
          .is_last = step == schedule.steps,
          .skipped = !finite,
          .epoch = ratio(step, sampler.steps_per_epoch()),
          .learning_rate = schedule.rate(step),
          .gradient_norm = all.gradient_norm,
          .metrics = std::move(metrics),
          .examples = examples,
          .rows = all.rows,
          .peak_bytes = all.peak_bytes,
          .seconds = stopwatch.seconds(),
          .wait_seconds = all.wait_seconds + group.waited_seconds() - waited_so_far};
}

}  // namespace

void run_loop(const Trainer& trainer, RunState& state, std::span<Hook* const> hooks) {
  const int64_t steps = trainer.schedule.steps;
  for (Hook* hook : hooks) hook->on_start();
  if (trainer.reference != nullptr && state.step == 0)
    score_run({*trainer.reference, trainer.collator, trainer.group, trainer.pause}, trainer.sampler, steps,
              state);
  for (Hook* hook : hooks) hook->on_first_step();

  while (state.step < steps) {
    const Batch examples = trainer.sampler.step(state.step + 1);
    StepReport report = take_step(trainer, state.step + 1, examples);
    state.step = report.step;
    state.step_seconds += report.seconds;
    state.wait_seconds += report.wait_seconds;
    state.skipped_steps += report.skipped ? 1 : 0;
    state.skips_in_a_row = report.skipped ? state.skips_in_a_row + 1 : 0;
    report.is_hopeless = state.skips_in_a_row >= std::min(kMostSkipsInARow, steps);
    if (report.skipped)
      warn(fmt::format("step {} was skipped: its loss or gradient is not finite", state.step));
    for (Hook* hook : hooks) hook->on_step(report);
    if (report.is_hopeless) {
      throw RunError(
          "stopped at step {}: the loss or gradient was not finite {} times in a row; lower "
          "training.learning_rate, or check the model and the data",
          state.step, state.skips_in_a_row);
    }
  }
  for (Hook* hook : hooks) hook->on_finish();
}

}  // namespace prefopt
