#include "train/loop.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "device/gpu.h"
#include "device/memory.h"
#include "device/profile.h"
#include "train/reference.h"

namespace prefopt {
namespace {

constexpr int64_t kMostSkipsInARow = 3;

/// From what each rank knows of a step. Every rank works out the same from the same numbers, so all decide
/// alike. Nothing if any ran out of memory.
std::optional<StepReport::Detail> over_all_ranks(Group& group, const StepReport::Detail& own, bool has_fitted,
                                                 bool is_sharded) {
  const std::vector<Json> each = group.gather({own.gradient_norm, own.rows.computed, own.rows.padding,
                                               own.rows.cost, own.peak_bytes, own.wait_seconds, has_fitted});
  if (std::ranges::any_of(each, [](const Json& rank) { return rank[6] == false; })) return std::nullopt;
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

/// This rank's term of the gradient. Nothing if it ran out of memory, which leaves the gradient undefined.
std::optional<RowCounts> accumulate(const Trainer& trainer, int64_t step, BatchView examples) {
  const auto layer_done = [&](int64_t layer) {
    const HostMemoryCap lifted(kUnlimitedBytes);  // A collective that fails cannot be redone.
    trainer.reducer.layer_done(layer);
  };
  const HostMemoryCap cap(trainer.fallback != nullptr ? trainer.fallback->host_bytes() : kUnlimitedBytes);
  RowCounts rows;
  if (fits_in_memory([&] { rows = trainer.runner.accumulate(examples, step, layer_done); })) return rows;
  if (trainer.decoder.backend().on_gpu()) gpu::release_cache();
  return std::nullopt;
}

struct Gradient {
  Json metrics;
  StepReport::Detail detail;
};

/// Leaves the step's gradient in the parameters. If any rank runs out of memory, every rank still joins every
/// collective, and then all are left with zeros and return nothing.
std::optional<Gradient> differentiate(const Trainer& trainer, int64_t step, BatchView examples) {
  Group& group = trainer.group;
  const double waited_before = group.waited_seconds();
  const std::optional<RowCounts> rows = accumulate(trainer, step, examples);
  const Phase phase("reduce");
  trainer.reducer.finish();
  group.sum(trainer.runner.sums());
  // The norm's copy is queued ahead of that of the metrics, so that the host waits for the device once.
  const at::Tensor norm = trainer.optimizer.gradient_norm().to(at::kCPU, at::kDouble, true);
  Json metrics = trainer.runner.take_metrics(examples);
  const auto all =
      over_all_ranks(group,
                     {examples, norm.item<double>(), rows.value_or(RowCounts()), 0,
                      trainer.decoder.backend().peak_bytes(), 0, group.waited_seconds() - waited_before},
                     rows.has_value(), trainer.reducer.is_sharded());
  if (all) return Gradient{std::move(metrics), *all};
  trainer.optimizer.skip();
  return std::nullopt;
}

Gradient differentiate_within_memory(const Trainer& trainer, int64_t step, BatchView examples,
                                     std::span<Hook* const> hooks) {
  while (true) {
    if (auto gradient = differentiate(trainer, step, examples)) return std::move(*gradient);
    const auto pieces = trainer.fallback != nullptr ? trainer.fallback->give_way(step) : std::nullopt;
    if (!pieces) break;
    if (!trainer.hides_data)
      warn(fmt::format("step {} ran out of memory; it is done again, and the run goes on, with {}", step,
                       *pieces));
  }
  for (Hook* hook : hooks) hook->on_out_of_memory();
  throw RunError(
      "step {} ran out of memory even in the smallest pieces; with more memory, or a higher "
      "training.memory_limit, the same command resumes, unless it has output.overwrite",
      step);
}

StepReport take_step(const Trainer& trainer, int64_t step, BatchView examples, std::span<Hook* const> hooks) {
  const Stopwatch stopwatch;
  auto [metrics, all] = differentiate_within_memory(trainer, step, examples, hooks);
  const bool skips = trainer.runner.may_skip() &&
                     !(std::isfinite(all.gradient_norm) && std::isfinite(metrics["loss"].get<double>()));
  const Phase phase("update");
  all.wait_seconds -= trainer.group.waited_seconds();
  if (skips) {
    trainer.optimizer.skip();
  } else {
    trainer.optimizer.step(trainer.schedule.rate(step), all.gradient_norm);
    trainer.reducer.share_weights();
  }
  all.wait_seconds += trainer.group.waited_seconds();
  all.seconds = stopwatch.seconds();
  return {.step = step,
          .is_last = step == trainer.last_step,
          .skipped = skips,
          .epoch = trainer.sampler.epoch_at(step),
          .learning_rate = trainer.schedule.rate(step),
          .metrics = std::move(metrics),
          .detail = trainer.hides_data ? std::nullopt : std::optional(all)};
}

}  // namespace

void run_loop(const Trainer& trainer, RunState& state, std::span<Hook* const> hooks) {
  const int64_t steps = trainer.last_step;
  for (Hook* hook : hooks) hook->on_start();
  if (trainer.reference != nullptr && state.step == 0)
    score_run({*trainer.reference, trainer.collator, trainer.group, trainer.pause, trainer.hides_data,
               trainer.reference_identity},
              trainer.sampler, steps, state);
  for (Hook* hook : hooks) hook->on_first_step();

  while (state.step < steps) {
    const Batch examples = trainer.sampler.step(state.step + 1);
    StepReport report = take_step(trainer, state.step + 1, examples, hooks);
    state.step = report.step;
    state.step_seconds += report.detail ? report.detail->seconds : 0;
    state.wait_seconds += report.detail ? report.detail->wait_seconds : 0;
    state.skipped_steps += report.skipped ? 1 : 0;
    state.skips_in_a_row = report.skipped ? state.skips_in_a_row + 1 : 0;
    report.is_hopeless = state.skips_in_a_row >= std::min(kMostSkipsInARow, steps);
    if (report.skipped)
      warn_in_passing(fmt::format("step {} was skipped: its loss or gradient is not finite", state.step));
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
