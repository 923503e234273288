// The details that Trainer::train() calls: set-up, loading a micro-batch, retrying and reporting.

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "base/random.h"
#include "model/device/profile.h"
#include "report/metrics/evaluation.h"
#include "train/dist/agreement.h"
#include "train/infer/scoring.h"
#include "train/trainer.h"

namespace prefopt {
namespace {

constexpr int64_t kMostSkipsInARow = 3;

/// One rank's figures for a step, which all ranks gather.
struct RankFigures {
  bool has_fitted;
  double gradient_norm;  ///< the norm of the slices that this rank owns
  int64_t cost;
  int64_t peak_bytes;
  double wait_seconds;
  int64_t computed_tokens = 0;
  int64_t padding_tokens = 0;
};

}  // namespace

Trainer::Trainer(const TrainingConfig& training, const Objective& objective, const Settings& settings,
                 const LoadedModel& model, StepSource& source, Group& group, std::optional<DpSgd> dp_sgd)
    : group_(group),
      source_(source),
      seed_(training.seed),
      host_bytes_(settings.host_bytes),
      cutter_(settings.collator, source.known_steps(), source.schedule().steps, group.rank(),
              training.pad_across_ranks),
      decoder_(model.decoder(settings.memory)),
      objective_(objective),
      sums_(decoder_.device()),
      optimizer_(training, model.trained(), model.backend.kernels, dp_sgd.has_value()),
      reducer_(group, model.trained()),
      graphs_(training.compile_model, cutter_, decoder_.device()),
      fallback_(settings.longest_stream),
      dp_sgd_(std::move(dp_sgd)) {
  if (settings.teacher != nullptr) decoder_.set_teacher(*settings.teacher);
  require_agreement(group, graphs_.describe());
}

void Trainer::resume(const std::function<void(Optimizer&)>& read) {
  read(optimizer_);
  reducer_.all_gather_weights();
}

Trainer::Step Trainer::begin(int64_t number, const Batch& examples) {
  const double weight = dp_sgd_ ? 1 : ratio(1, objective_.divisor(examples));
  Step step{number, examples, objective_.with_gradient(examples), weight};
  if (dp_sgd_) dp_sgd_->spend_budget();
  objective_.prepare(step.examples, [&](BatchView texts) {
    const HostMemoryCap cap(host_bytes_);
    return Scorer(decoder_, collator(), group_).score_batch(texts);
  });
  return step;
}

StreamTensors Trainer::load(const MicroBatch& batch, const Step& step) {
  StreamTensors stream = graphs_.buffers_for(batch.shape);
  stream.fill(collator().collate(batch.examples, dropout_salt(seed_, step.number)), step.weight);
  stream.unit_tokens = batch.unit_tokens;
  if (dp_sgd_) objective_.weigh_rows_alone(stream);
  return stream;
}

StepReport Trainer::retry_before_failure(const Step& step, Hooks hooks,
                                         const std::function<StepShare()>& accumulate,
                                         const std::function<void()>& reduce) {
  std::optional<StepReport> report;
  const auto attempt = [&] {
    const double waited_seconds = group_.waited_seconds();
    std::optional<StepShare> share;
    static_cast<void>(fits_in_memory([&] {
      const Phase phase("collate");
      const HostMemoryCap cap(host_bytes_);
      share = accumulate();
    }));
    const Phase phase("reduce");
    reduce();
    report = gather_report(step, share, waited_seconds);
    return report.has_value();
  };
  const auto shrink = [&] {
    optimizer_.skip();
    if (dp_sgd_) dp_sgd_->discard();
    const auto pieces = fallback_.shrink(step.number, cutter_, decoder_);
    if (pieces)
      warn(fmt::format("step {} ran out of memory; it is done again, and the run goes on, with {}",
                       step.number, *pieces));
    return pieces.has_value();
  };
  if (const WithheldLog withheld(dp_sgd_ && dp_sgd_->hides_data()); shrink_to_fit(attempt, shrink) && report)
    return std::move(*report);
  for (Hook* hook : hooks) hook->before_failure();
  throw RunError(
      "step {} ran out of memory even in the smallest pieces; with more memory, or a higher "
      "training.memory_limit, the same command resumes, unless it has output.overwrite",
      step.number);
}

std::optional<StepReport> Trainer::gather_report(const Step& step, const std::optional<StepShare>& share,
                                                 double waited_seconds) {
  // The norm's copy is queued ahead of the metrics', so that the host waits for the device once.
  const at::Tensor norm = optimizer_.gradient_norm().to(at::kCPU, at::kDouble, true);
  StepReport report{.step = step.number, .examples = step.examples, .trained = step.trained};
  report.metrics = sums_.take();
  add_margin_of_thumbs(report.metrics);
  if (dp_sgd_) report.metrics = dp_sgd_->metrics(std::move(report.metrics), step.examples);

  const StepShare done = share.value_or(StepShare());
  RankFigures own{share.has_value(), norm.item<double>(), done.cost, decoder_.backend().peak_bytes(),
                  group_.waited_seconds() - waited_seconds};
  for (const MicroBatch& batch : done.batches) {
    own.computed_tokens += batch.shape.tokens;
    own.padding_tokens += batch.padding_tokens;
  }
  const std::vector<RankFigures> ranks = group_.all_gather(own);
  if (!std::ranges::all_of(ranks, &RankFigures::has_fitted)) return std::nullopt;

  int64_t cost = 0;
  for (const RankFigures& rank : ranks) {
    report.gradient_norm = std::hypot(report.gradient_norm, rank.gradient_norm);
    report.computed_tokens += rank.computed_tokens;
    report.padding_tokens += rank.padding_tokens;
    report.peak_bytes = std::max(report.peak_bytes, rank.peak_bytes);
    report.wait_seconds += rank.wait_seconds / group_.size();
    cost += rank.cost;
  }
  if (!reducer_.is_sharded()) report.gradient_norm = ranks[0].gradient_norm;
  if (cost > 0)
    report.imbalance = ratio(std::ranges::max(ranks, {}, &RankFigures::cost).cost * group_.size(), cost) - 1;
  // Skipping a private step would leak facts about its rows. DpSgd leaves out a unit that is not finite.
  report.skipped = !dp_sgd_ && !(std::isfinite(report.gradient_norm) &&
                                 std::isfinite(report.metrics["loss"].get<double>()));
  return report;
}

void Trainer::record(const Step& step, StepReport& report, RunState& state, double waited_seconds) const {
  report.is_last = source_.ends_run(step.number);
  report.epoch = source_.epoch_at(step.number);
  report.learning_rate = source_.learning_rate(step.number);
  report.wait_seconds += group_.waited_seconds() - waited_seconds;
  const auto [metrics, seconds] = source_.preparation();
  report.metrics.update(metrics);
  report.seconds = step.stopwatch.seconds() + seconds;

  state.step = step.number;
  state.step_seconds += report.seconds;
  state.wait_seconds += report.wait_seconds;
  state.skipped_steps += report.skipped ? 1 : 0;
  state.skips_in_a_row = report.skipped ? state.skips_in_a_row + 1 : 0;
  report.diverged = state.skips_in_a_row >= std::min(kMostSkipsInARow, source_.last_step());
  if (report.skipped)
    warn_unrecorded(fmt::format("step {} was skipped: its loss or gradient is not finite", state.step));
}

void Trainer::stop_if_diverged(const StepReport& report, const RunState& state) {
  if (!report.diverged) return;
  throw RunError(
      "stopped at step {}: the loss or gradient was not finite in {} in a row; lower "
      "training.learning_rate, or check the model and the data",
      state.step, counted(state.skips_in_a_row, "step"));
}

}  // namespace prefopt
