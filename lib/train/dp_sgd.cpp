#include "train/dp_sgd.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "data/batch/balance.h"
#include "model/device/memory.h"
#include "model/device/profile.h"
#include "model/ops/update/clipping.h"
#include "model/ops/update/noise.h"
#include "train/privacy/poisson_sampler.h"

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

DpSgd::DpSgd(const PrivacySettings& settings, Ledger* ledger, const Parameters& parameters,
             ops::Kernels kernels, const Group& group)
    : settings_(settings),
      ledger_(ledger),
      parameters_(parameters),
      kernels_(kernels),
      rank_(group.rank()),
      ranks_(group.size()),
      key_(make_key(settings, "noise", rank_)),
      weight_(ratio(1, settings.batch)) {}

void DpSgd::spend_budget() {
  if (ledger_ != nullptr) epsilon_ = ledger_->spend();
}

size_t DpSgd::count_fitting(std::span<const BatchView> units, const Collator& collator) const {
  const size_t most = std::min<size_t>(units.size(), parameters_.per_sample_gradients().size(0));
  int64_t examples = 0;
  int64_t tokens = 0;
  size_t count = 0;
  for (; count < most; ++count) {
    examples += std::ssize(units[count]);
    tokens += collator.measure(units[count]).tokens;
    if (examples > collator.limits.micro_pairs || tokens > collator.limits.micro_tokens) break;
  }
  return std::max<size_t>(count, 1);
}

StepShare DpSgd::cut(BatchView step, const Collator& collator) const {
  const Batch arranged = collator.arrange(step);
  const std::vector<BatchView> units = units_of(arranged);
  std::vector<int64_t> costs;
  for (const BatchView unit : units) costs.push_back(collator.cost(unit));
  std::vector<BatchView> own;
  for (size_t index = 0; const int rank : balance_by_cost(costs, ranks_)) {
    if (rank == rank_) own.push_back(units[index]);
    ++index;
  }

  StepShare share;
  for (std::span<const BatchView> left = own; !left.empty();) {
    const size_t count = count_fitting(left, collator);
    Batch examples;
    std::vector<int64_t> unit_tokens;
    for (const BatchView unit : left.first(count)) {
      examples.insert(examples.end(), unit.begin(), unit.end());
      if (count > 1) unit_tokens.push_back(collator.measure(unit).tokens);
    }
    for (const BatchView batch : count > 1 ? std::vector<BatchView>{examples} : collator.cut(examples))
      share.batches.push_back({.examples = {batch.begin(), batch.end()},
                               .shape = collator.measure(batch),
                               .unit_tokens = unit_tokens});
    share.batches.back().finished_units = static_cast<int64_t>(count);
    share.cost += collator.cost(examples);
    left = left.subspan(count);
  }
  return share;
}

void DpSgd::clip(const MicroBatch& batch) const {
  const Phase phase("clip and noise");
  const HostMemoryCap lifted(kUnlimitedBytes);  // Smaller micro-batches would not need less here.
  for (int64_t unit = 0; unit < batch.finished_units; ++unit)
    ops::clip_and_add(kernels_, parameters_.gradients(), parameters_.per_sample_gradients()[unit],
                      settings_.clip_norm, weight_);
}

void DpSgd::add_noise(int64_t step) const {
  const Phase phase("clip and noise");
  const HostMemoryCap lifted(kUnlimitedBytes);  // Smaller micro-batches would not need less here.
  // Each rank noises its own range of the buffer before the ranks sum, so each coordinate is noised once.
  // Coordinate i takes word i of the keystream, so no word is used twice.
  const Layout& layout = parameters_.layout();
  const auto start_of = [&](int rank) { return layout.size() / kAlignment * rank / ranks_ * kAlignment; };
  const double deviation = settings_.spending.noise_multiplier * settings_.clip_norm * weight_;
  for (const auto& [first, last] : layout.filled()) {
    const int64_t begin = std::max(first, start_of(rank_));
    const int64_t end = std::min(last, start_of(rank_ + 1));
    if (begin >= end || deviation == 0) continue;
    ops::add_noise(kernels_, parameters_.gradients().slice(0, begin, end),
                   {key_, static_cast<uint64_t>(step)}, begin / kBlockWords, deviation);
  }
}

Json DpSgd::metrics(Json sums, BatchView step) const {
  Json metrics = step.empty() ? Json::object() : std::move(sums);
  if (!step.empty()) metrics["loss"] = metrics["loss"].get<double>() / static_cast<double>(step.size());
  metrics["privacy/units"] = units_of(step).size();
  metrics["privacy/epsilon"] = epsilon_;
  return metrics;
}

}  // namespace prefopt
