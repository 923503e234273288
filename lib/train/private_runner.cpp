#include "train/private_runner.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/random.h"
#include "data/dealing.h"
#include "device/gpu.h"
#include "device/memory.h"
#include "device/profile.h"
#include "ops/clipping.h"
#include "ops/noise.h"
#include "privacy/poisson_sampler.h"

namespace prefopt {
namespace {

std::vector<BatchView> units_of(BatchView step) {
  std::vector<BatchView> units;
  for (; !step.empty(); step = step.subspan(units.back().size())) {
    units.emplace_back(step.begin(), std::ranges::find_if(step, [&](const Example* example) {
                         return example->unit != step[0]->unit;
                       }));
  }
  return units;
}

}  // namespace

PrivateRunner::PrivateRunner(const Parts& parts)
    : parts_(parts),
      key_(make_key(parts.plan, "noise", parts.group.rank())),
      weight_(ratio(1, parts.plan.batch)),
      tally_(parts.decoder.device()) {}

std::vector<BatchView> PrivateRunner::own_units(BatchView step) const {
  const std::vector<BatchView> units = units_of(step);
  std::vector<int64_t> costs;
  for (const BatchView unit : units) costs.push_back(parts_.collator.cost(unit));
  std::vector<BatchView> own;
  for (size_t index = 0; const int rank : deal_by_cost(costs, parts_.group.size())) {
    if (rank == parts_.group.rank()) own.push_back(units[index]);
    ++index;
  }
  return own;
}

size_t PrivateRunner::count_fitting(std::span<const BatchView> units) const {
  const BatchSize& limits = parts_.collator.limits;
  const size_t most = std::min<size_t>(units.size(), parts_.parameters.unit_gradients().size(0));
  int64_t pairs = 0;
  int64_t rows = 0;
  size_t count = 0;
  for (; count < most; ++count) {
    pairs += std::ssize(units[count]);
    rows += parts_.collator.measure(units[count]).rows;
    if (pairs > limits.micro_pairs || rows > limits.micro_tokens) break;
  }
  return std::max<size_t>(count, 1);
}

void PrivateRunner::differentiate(std::span<const BatchView> units, uint64_t salt, RowCounts& rows) {
  const auto& [collator, decoder, objective, parameters, group, plan, ledger, seed] = parts_;
  Batch examples;
  std::vector<int64_t> unit_rows;
  for (const BatchView unit : units) {
    examples.insert(examples.end(), unit.begin(), unit.end());
    unit_rows.push_back(collator.measure(unit).rows);
  }
  rows.cost += collator.cost(examples);
  // Several units fit one stream. One alone may need more, and its sink then sums them.
  for (const BatchView batch : units.size() > 1 ? std::vector<BatchView>{examples} : collator.cut(examples)) {
    StreamTensors stream = bare_tensors(collator, batch, decoder.device(), 1, salt);
    if (units.size() > 1) stream.unit_rows = unit_rows;
    objective.weigh_rows_alone(stream);
    Decoder::Pass pass = decoder.forward(stream);
    const auto [losses, d_scores] = objective.differentiate(pass.scores, stream);
    decoder.backward(stream, std::move(pass), d_scores);
    if (plan.insecure_seed) tally_.add(losses, stream.weights);
    rows.computed += stream.shape.rows;
  }
}

void PrivateRunner::clip(size_t units) const {
  const Phase phase("clip and noise");
  const HostMemoryCap lifted(kUnlimitedBytes);  // Smaller pieces would not make it take less.
  const Parameters& parameters = parts_.parameters;
  for (int64_t unit = 0; std::cmp_less(unit, units); ++unit) {
    ops::clip_and_add(parts_.decoder.backend().kernels, parameters.gradients(),
                      parameters.unit_gradients()[unit], parts_.plan.clip_norm, weight_);
  }
}

void PrivateRunner::add_noise(uint64_t nonce) const {
  const Phase phase("clip and noise");
  const HostMemoryCap lifted(kUnlimitedBytes);  // Smaller pieces would not make it take less.
  // Each rank noises its own stretch of the buffer before the ranks sum, so the total has each coordinate's
  // noise once. A coordinate takes the keystream's word of its own number, so no word is used twice.
  const Layout& layout = parts_.parameters.layout();
  const auto start_of = [&](int rank) {
    return layout.size() / kAlignment * rank / parts_.group.size() * kAlignment;
  };
  const double deviation = parts_.plan.spending.noise_multiplier * parts_.plan.clip_norm * weight_;
  for (const auto& [first, last] : layout.filled()) {
    const int64_t begin = std::max(first, start_of(parts_.group.rank()));
    const int64_t end = std::min(last, start_of(parts_.group.rank() + 1));
    if (begin >= end || deviation == 0) continue;
    ops::add_noise(parts_.decoder.backend().kernels, parts_.parameters.gradients().slice(0, begin, end),
                   {key_, nonce}, begin / kBlockWords, deviation);
  }
}

RowCounts PrivateRunner::accumulate(BatchView step, int64_t number, const LayerDone& /*layer_done*/) {
  // No rank has the step's sum before the first has added its term, so this precedes every release.
  if (parts_.ledger != nullptr && number != begun_) epsilon_ = parts_.ledger->spend();
  // An attempt that ran out of memory released nothing, but may have left a unit half done.
  if (std::exchange(begun_, number) == number) parts_.parameters.unit_gradients().zero_();
  const Phase phase("collate");
  const uint64_t salt = dropout_salt(parts_.seed, number);
  const Batch arranged = parts_.collator.arrange(step);
  step = arranged;
  const std::vector<BatchView> units = own_units(step);
  RowCounts rows;
  for (std::span<const BatchView> left = units; !left.empty();) {
    const size_t count = count_fitting(left);
    differentiate(left.first(count), salt, rows);
    clip(count);
    left = left.subspan(count);
  }
  add_noise(number);
  return rows;
}

Json PrivateRunner::take_metrics(BatchView step) {
  Json metrics = Json::object();
  if (parts_.decoder.device().is_cuda()) gpu::synchronize();
  if (parts_.plan.insecure_seed && !step.empty()) {
    metrics = tally_.take(std::ssize(step));
    metrics["loss"] = metrics["loss"].get<double>() / static_cast<double>(step.size());
  }
  if (parts_.plan.insecure_seed) metrics["privacy/units"] = units_of(step).size();
  metrics["privacy/epsilon"] = epsilon_;
  return metrics;
}

}  // namespace prefopt
