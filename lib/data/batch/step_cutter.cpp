#include "data/batch/step_cutter.h"

#include <algorithm>
#include <map>

namespace prefopt {
namespace {

/// The most micro-batches that the buckets are fitted to. One that fits no bucket runs at its own shape.
constexpr size_t kMostSurveyed = 1'000'000;

Shape common_shape(const std::vector<Shape>& streams) {
  return streams.size() == 1 ? streams[0] : enclosing(streams);
}

}  // namespace

StepCutter::StepCutter(const Collator& collator, StepSampler& sampler, int64_t steps, int rank,
                       bool pad_across_ranks)
    : collator_(collator),
      sampler_(sampler),
      steps_(steps),
      rank_(rank),
      pad_across_ranks_(pad_across_ranks) {
  fit_buckets();
}

StepShare StepCutter::cut(BatchView step) const {
  const std::vector<Batch> shares = collator_.balance(step);
  StepShare share{{}, collator_.cost(shares[rank_])};
  for (const Peers& peers : peers_of(shares, rank_)) {
    const Shape shape = shape_for(peers);
    const bool is_padded = collator_.padding != Padding::none || peers.size() > 1;
    share.batches.push_back({{peers[0].begin(), peers[0].end()},
                             shape,
                             is_padded ? shape.tokens - collator_.measure(peers[0]).tokens : 0});
  }
  if (!share.batches.empty()) share.batches.back().finishes_gradient = true;
  return share;
}

std::vector<Shape> StepCutter::expected_shapes() const {
  if (!buckets_.empty()) return buckets_;
  std::map<Shape, int64_t> counts;
  survey([&](const Peers& peers) { ++counts[shape_for(peers)]; });
  std::vector<Shape> shapes;
  for (const auto& entry : counts) shapes.push_back(entry.first);
  std::ranges::stable_sort(shapes, std::greater(), [&](const Shape& shape) { return counts.at(shape); });
  return shapes;
}

void StepCutter::limit_tokens(int64_t tokens) {
  collator_.limits.micro_tokens = tokens;
  collator_.limits.shared_tokens = 0;
  fit_buckets();
}

std::vector<StepCutter::Peers> StepCutter::peers_of(const std::vector<Batch>& shares, int rank) const {
  std::vector<Peers> all;
  for (const BatchView batch : collator_.cut(shares[rank])) all.push_back({batch});
  for (int other = 0; pad_across_ranks_ && other < std::ssize(shares); ++other) {
    if (other == rank) continue;
    const std::vector<BatchView> batches = collator_.cut(shares[other]);
    all.resize(std::max(all.size(), batches.size()), {BatchView()});
    for (size_t index = 0; index < batches.size(); ++index) all[index].push_back(batches[index]);
  }
  return all;
}

void StepCutter::survey(const std::function<void(const Peers&)>& visit) const {
  // Texts that are all padded to `max_length` give every step the same shape.
  const int64_t steps = collator_.padding == Padding::max_length ? 1 : steps_;
  size_t seen = 0;
  for (int64_t number = 1; number <= steps && seen < kMostSurveyed; ++number) {
    const std::vector<Batch> shares = collator_.balance(sampler_.step(number));
    for (int rank = 0; rank < (pad_across_ranks_ ? 1 : std::ssize(shares)); ++rank) {
      const std::vector<Peers> all = peers_of(shares, rank);
      std::ranges::for_each(all, visit);
      seen += all.size();
    }
  }
}

void StepCutter::fit_buckets() {
  if (collator_.padding != Padding::bucket) return;
  std::vector<Shape> streams;
  survey([&](const Peers& peers) { streams.push_back(common_shape(unpadded_shapes(peers))); });
  buckets_ = fit_length_buckets(std::move(streams), collator_.head_cost);
}

std::vector<Shape> StepCutter::unpadded_shapes(const Peers& peers) const {
  std::vector<Shape> shapes;
  for (const BatchView batch : peers) {
    if (!batch.empty()) shapes.push_back(collator_.measure(batch));
  }
  return shapes;
}

Shape StepCutter::shape_for(const Peers& peers) const {
  if (pads_each_text(collator_.padding)) return collator_.padded_shape(peers);
  const std::vector<Shape> unpadded = unpadded_shapes(peers);
  const auto bucket = std::ranges::find_if(buckets_, [&](const Shape& shape) {
    return std::ranges::all_of(unpadded, [&](const Shape& each) { return shape.holds(each); });
  });
  return bucket != buckets_.end() ? *bucket : common_shape(unpadded);
}

}  // namespace prefopt
