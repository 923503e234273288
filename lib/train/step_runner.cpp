#include "train/step_runner.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "base/random.h"
#include "device/gpu.h"

namespace prefopt {
namespace {

/// The ladder is fitted to this many micro-batches at most. A later one that no rung holds runs at its own
/// shape.
constexpr size_t kMostSurveyed = 1'000'000;

}  // namespace

std::string padding_name(const TrainingConfig& training) {
  if (training.padding != "auto") return training.padding;
  return training.compile_model ? "bucket" : "none";
}

Padding choose_padding(const TrainingConfig& training) {
  const std::map<std::string, Padding> policies{{"none", Padding::none},
                                                {"bucket", Padding::bucket},
                                                {"longest", Padding::longest},
                                                {"max_length", Padding::max_length}};
  return policies.at(padding_name(training));
}

StepRunner::StepRunner(const Collator& collator, const Decoder& decoder, const Objective& objective,
                       bool compile, uint64_t seed)
    : collator_(collator),
      decoder_(decoder),
      objective_(objective),
      compile_(compile),
      seed_(seed),
      tally_(decoder.device()) {}

void StepRunner::prepare(Sampler& sampler, int64_t steps, double head_cost) {
  const Batch first = sampler.step(1);
  if (collator_.padding == Padding::max_length) ladder_ = {collator_.classic_shape(first)};
  if (collator_.padding == Padding::bucket) {
    std::vector<Shape> streams;
    for (int64_t number = 1; number <= steps && streams.size() < kMostSurveyed; ++number) {
      const Batch step = sampler.step(number);
      for (const BatchView batch : collator_.cut(step)) streams.push_back(collator_.measure(batch));
    }
    ladder_ = fit_ladder(std::move(streams), head_cost);
  }
  if (!compile_) return;
  // Every warm-up before any capture, since a warm-up cannot use the graphs' memory pool. The largest first,
  // so that the others find room in what it leaves.
  Progress progress("building plans", 2 * std::ssize(ladder_));
  std::vector<Plan*> warmed;
  for (size_t rung = ladder_.size(); rung-- > 0;) {
    warmed.push_back(&warm_up(ladder_[rung], 1 + std::ssize(first.front()->answers)));
    progress.advance_to(plan_count());
  }
  for (int64_t done = plan_count(); Plan* plan : warmed) {
    capture(*plan);
    progress.advance_to(++done);
  }
}

StepRunner::Plan& StepRunner::warm_up(const Shape& shape, int64_t columns) {
  Plan& plan = plans_.emplace(shape, Plan{{shape, columns, decoder_.device()}, {}}).first->second;
  plan.run = [this, &plan] { compute(plan.inputs); };
  // On padding alone, which adds nothing to a gradient or a sum. Libraries set themselves up in a first run,
  // and may not while they are captured.
  plan.inputs.fill({}, 0);
  if (decoder_.device().is_cuda()) plan.run();
  return plan;
}

void StepRunner::capture(Plan& plan) const {
  if (decoder_.device().is_cuda()) plan.run = gpu::capture(plan.run);
}

Shape StepRunner::shape_for(BatchView batch) const {
  if (is_classic(collator_.padding)) return collator_.classic_shape(batch);
  const Shape bare = collator_.measure(batch);
  const auto rung = std::ranges::find_if(ladder_, [&](const Shape& shape) { return shape.holds(bare); });
  return rung != ladder_.end() ? *rung : bare;
}

StepRunner::Plan* StepRunner::plan_for(const Shape& shape, int64_t columns) {
  if (const auto found = plans_.find(shape); found != plans_.end()) return &found->second;
  if (!compile_ || plans_.size() == kMostPlans) return nullptr;
  Plan& plan = warm_up(shape, columns);
  capture(plan);
  if (plans_.size() == kMostPlans) {
    warn(fmt::format(
        "{} plans are built, and further shapes run without one; training.padding=bucket needs at most {}",
        kMostPlans, kMostRungs));
  }
  return &plan;
}

void StepRunner::compute(const StreamTensors& stream) {
  Decoder::Pass pass = decoder_.forward(stream);
  const auto [losses, d_scores] = objective_.differentiate(pass.scores, stream);
  decoder_.backward(stream, std::move(pass), d_scores);
  tally_.add(losses, stream.weights);
}

RowCounts StepRunner::accumulate(BatchView step, int64_t number) {
  const uint64_t salt = Random(seed_, Random::kDropout + number).next();
  const double weight = ratio(1, objective_.divisor(step));
  RowCounts rows;
  for (const BatchView batch : collator_.cut(step)) {
    const Stream stream = collator_.collate(batch, salt);
    const Shape shape = shape_for(batch);
    if (Plan* plan = plan_for(shape, stream.columns)) {
      plan->inputs.fill(stream, weight);
      plan->run();
    } else {
      StreamTensors inputs(shape, stream.columns, decoder_.device());
      inputs.fill(stream, weight);
      compute(inputs);
    }
    rows.computed += shape.rows;
    rows.padding += shape.rows - std::ssize(stream.tokens);
  }
  return rows;
}

}  // namespace prefopt
