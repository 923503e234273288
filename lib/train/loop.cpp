#include "train/loop.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "train/reference.h"

namespace prefopt {
namespace {

constexpr int64_t kMostSkipsInARow = 3;

/// From what each rank knows of a step. Every rank works out the same from the same numbers, so all decide
/// alike.
StepReport::Detail over_all_ranks(Group& group, const StepReport::Detail& own, bool is_sharded) {
  const std::vector<Json> each = group.gather({own.gradient_norm, own.rows.computed, own.rows.padding,
                                               own.rows.cost, own.peak_bytes, own.wait_seconds});
  StepReport::Detail all{own.examples, 0, {}};
  int64_t dearest = 0;
  for (const Json& rank : each) {
    all.gradient_norm = std::hypot(all.gradient_norm, rank[0].get<double>());
    all.rows.computed += rank[1].get<int64_t>();
    all.rows.padding += rank[2].get<int64_t>();
    all.rows.cost += rank[3].get<int64_t>();
    dearest = std::max(dearest, rank[3].get<int64_t>());
    all.peak_bytes = std::max(all.peak_bytes, rank[4].get<int64_t>());
    all.wait_seconds += rank[5].get<double>() / group.size();
  }
  if (!is_sharded) all.gradient_norm = each[0][0];
  if (dearest > 0) all.imbalance = ratio(dearest * group.size(), all.rows.cost) - 1;
  return all;
}

StepReport take_step(const Trainer& trainer, int64_t step, BatchView examples) {
  const auto& [group, sampler, collator, decoder, objective, runner, reducer, optimizer, schedule, reference,
               pause, last_step, hides_data] = trainer;
  const Stopwatch stopwatch;
  const double waited_before = group.waited_seconds();
  const RowCounts rows =
      runner.accumulate(examples, step, [&](int64_t layer) { trainer.reducer.layer_done(layer); });
  reducer.finish();
  group.sum(runner.sums());
  // The norm's copy is queued ahead of that of the metrics, so that the host waits for the device once.
  const at::Tensor norm = optimizer.gradient_norm().to(at::kCPU, at::kDouble, true);
  Json metrics = runner.take_metrics(examples);
  StepReport::Detail all =
      over_all_ranks(group,
                     {examples, norm.item<double>(), rows, 0, decoder.backend().peak_bytes(), 0,
                      group.waited_seconds() - waited_before},
                     reducer.is_sharded());

  const bool skips = runner.may_skip() &&
                     !(std::isfinite(all.gradient_norm) && std::isfinite(metrics["loss"].get<double>()));
  all.wait_seconds -= group.waited_seconds();
  if (skips) {
    optimizer.skip();
  } else {
    optimizer.step(schedule.rate(step), all.gradient_norm);
    reducer.share_weights();
  }
  all.wait_seconds += group.waited_seconds();
  all.seconds = stopwatch.seconds();
  return {.step = step,
          .is_last = step == last_step,
          .skipped = skips,
          .epoch = sampler.epoch_at(step),
          .learning_rate = schedule.rate(step),
          .metrics = std::move(metrics),
          .detail = hides_data ? std::nullopt : std::optional(all)};
}

}  // namespace

void run_loop(const Trainer& trainer, RunState& state, std::span<Hook* const> hooks) {
  const int64_t steps = trainer.last_step;
  for (Hook* hook : hooks) hook->on_start();
  if (trainer.reference != nullptr && state.step == 0)
    score_run({*trainer.reference, trainer.collator, trainer.group, trainer.pause, trainer.hides_data},
              trainer.sampler, steps, state);
  for (Hook* hook : hooks) hook->on_first_step();

  while (state.step < steps) {
    const Batch examples = trainer.sampler.step(state.step + 1);
    StepReport report = take_step(trainer, state.step + 1, examples);
    state.step = report.step;
    state.step_seconds += report.detail ? report.detail->seconds : 0;
    state.wait_seconds += report.detail ? report.detail->wait_seconds : 0;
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
