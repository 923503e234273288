#include "train/step_runner.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "base/random.h"
#include "device/gpu.h"
#include "device/profile.h"

namespace prefopt {
namespace {

/// The ladder is fitted to this many micro-batches at most. A later one that no rung holds runs at its own
/// shape.
constexpr size_t kMostSurveyed = 1'000'000;

Shape common_shape(const std::vector<Shape>& streams) {
  return streams.size() == 1 ? streams[0] : enclosing(streams);
}

void warn_of_plan_limit() {
  warn(fmt::format(
      "{} plans are built, and further shapes run without one; training.padding=bucket needs at most {}",
      StepRunner::kMostPlans, kMostRungs));
}

}  // namespace

StepRunner::StepRunner(const Collator& collator, const Decoder& decoder, const Objective& objective,
                       Settings settings)
    : collator_(collator),
      decoder_(decoder),
      objective_(objective),
      settings_(settings),
      tally_(decoder.device()) {}

std::vector<StepRunner::Peers> StepRunner::micro_steps(const std::vector<Batch>& shares, int rank) const {
  std::vector<Peers> steps;
  for (const BatchView batch : collator_.cut(shares[rank])) steps.push_back({batch});
  for (int other = 0; settings_.pad_across_ranks && other < std::ssize(shares); ++other) {
    if (other == rank) continue;
    const std::vector<BatchView> batches = collator_.cut(shares[other]);
    steps.resize(std::max(steps.size(), batches.size()), {BatchView()});
    for (size_t index = 0; index < batches.size(); ++index) steps[index].push_back(batches[index]);
  }
  return steps;
}

void StepRunner::survey(const std::function<void(const Peers&)>& visit) const {
  size_t seen = 0;
  for (int64_t number = 1; number <= steps_ && seen < kMostSurveyed; ++number) {
    const std::vector<Batch> shares = collator_.deal(sampler_->step(number));
    for (int rank = 0; rank < (settings_.pad_across_ranks ? 1 : std::ssize(shares)); ++rank) {
      const std::vector<Peers> its_steps = micro_steps(shares, rank);
      std::ranges::for_each(its_steps, visit);
      seen += its_steps.size();
    }
  }
}

std::vector<Shape> StepRunner::common_shapes() const {
  std::map<Shape, int64_t> counts;
  survey([&](const Peers& peers) { ++counts[shape_for(peers)]; });
  std::vector<Shape> shapes;
  for (const auto& entry : counts) shapes.push_back(entry.first);
  if (shapes.size() > kMostPlans) warn_of_plan_limit();
  std::ranges::stable_sort(shapes, std::greater(), [&](const Shape& shape) { return counts.at(shape); });
  shapes.resize(std::min(shapes.size(), kMostPlans));
  std::ranges::sort(shapes);
  return shapes;
}

void StepRunner::fit_buckets() {
  std::vector<Shape> streams;
  survey([&](const Peers& peers) { streams.push_back(common_shape(bare_shapes(peers))); });
  ladder_ = fit_ladder(std::move(streams), collator_.head_cost);
  bucketed_limits_ = collator_.limits;
}

void StepRunner::prepare(StepSampler& sampler, int64_t steps) {
  const Phase phase("building plans", Phase::Kind::aside);
  sampler_ = &sampler;
  steps_ = steps;
  const Batch first = sampler.step(1);
  if (collator_.padding == Padding::max_length) ladder_ = {collator_.classic_shape(first)};
  if (collator_.padding == Padding::bucket) fit_buckets();
  if (!settings_.compile) return;
  const std::vector<Shape> shapes = ladder_.empty() && collator_.limits.ranks > 1 ? common_shapes() : ladder_;
  // Every warm-up before any capture, since a warm-up cannot use the graphs' memory pool. The largest first,
  // so that the others find room in what it leaves.
  Progress progress("building plans", 2 * std::ssize(shapes));
  std::vector<Plan*> warmed;
  for (size_t index = shapes.size(); index-- > 0;) {
    warmed.push_back(&warm_up(shapes[index], 1 + std::ssize(first.front()->answers)));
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

Json StepRunner::describe_plans() const {
  Json facts = Json::object();
  for (const Shape& rung : ladder_) facts["the ladder's lengths"].push_back(rung.rows);
  for (int number = 1; const auto& entry : plans_)
    facts[fmt::format("plan {}", number++)] = entry.second.inputs.describe();
  return facts;
}

std::vector<Shape> StepRunner::bare_shapes(const Peers& peers) const {
  std::vector<Shape> shapes;
  for (const BatchView batch : peers) {
    if (!batch.empty()) shapes.push_back(collator_.measure(batch));
  }
  return shapes;
}

Shape StepRunner::shape_for(const Peers& peers) const {
  if (is_classic(collator_.padding)) return collator_.classic_shape(peers);
  const std::vector<Shape> bare = bare_shapes(peers);
  const auto rung = std::ranges::find_if(ladder_, [&](const Shape& shape) {
    return std::ranges::all_of(bare, [&](const Shape& each) { return shape.holds(each); });
  });
  return rung != ladder_.end() ? *rung : common_shape(bare);
}

StepRunner::Plan* StepRunner::plan_for(const Shape& shape, int64_t columns) {
  if (const auto found = plans_.find(shape); found != plans_.end()) return &found->second;
  if (!settings_.compile || collator_.limits.ranks > 1 || plans_.size() == kMostPlans) return nullptr;
  Plan& plan = warm_up(shape, columns);
  capture(plan);
  if (plans_.size() == kMostPlans) warn_of_plan_limit();
  return &plan;
}

void StepRunner::compute(const StreamTensors& stream, const LayerDone& layer_done) {
  Decoder::Pass pass = decoder_.forward(stream);
  const auto [losses, d_scores] = objective_.differentiate(pass.scores, stream);
  decoder_.backward(stream, std::move(pass), d_scores, layer_done);
  tally_.add(losses, stream.weights);
}

RowCounts StepRunner::accumulate(BatchView step, int64_t number, const LayerDone& layer_done) {
  const Phase phase("collate");
  // A step that ran out of memory has lowered the limits. The earlier buckets would pad its pieces back up.
  if (bucketed_limits_ && *bucketed_limits_ != collator_.limits) fit_buckets();
  const uint64_t salt = dropout_salt(settings_.seed, number);
  const double weight = ratio(1, objective_.divisor(step));
  const int64_t columns = 1 + std::ssize(step.front()->answers);
  const std::vector<Batch> shares = collator_.deal(step);
  const std::vector<Peers> steps = micro_steps(shares, settings_.rank);
  RowCounts rows{.cost = collator_.cost(shares[settings_.rank])};
  for (const Peers& peers : steps) {
    const Stream stream = peers[0].empty() ? Stream() : collator_.collate(peers[0], salt);
    const Shape shape = shape_for(peers);
    if (Plan* plan = plan_for(shape, columns)) {
      plan->inputs.fill(stream, weight);
      const Phase replay("plans");
      plan->run();
    } else {
      StreamTensors inputs(shape, columns, decoder_.device());
      inputs.fill(stream, weight);
      compute(inputs, &peers == &steps.back() ? layer_done : LayerDone());
    }
    rows.computed += shape.rows;
    rows.padding += shape.rows - std::ssize(stream.tokens);
  }
  return rows;
}

}  // namespace prefopt
