#include "data/batch/sampler.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/arithmetic.h"
#include "base/random.h"

namespace prefopt {

EpochSampler::EpochSampler(std::span<Example> examples, int64_t step_size, bool shuffle, uint64_t seed,
                           bool by_prompt)
    : examples_(batch_of(examples)),
      parts_(weighted_parts<Example>(examples)),
      by_prompt_(by_prompt),
      step_size_(step_size),
      shuffle_(shuffle),
      seed_(seed) {
  for (const auto& [first, size, taken] : parts_) {
    if (shuffle && taken % size != 0)
      Random(seed, Random::kSample + 1 + first).shuffle(std::span(examples_).subspan(first, size));
  }
}

Batch EpochSampler::order_of(int64_t epoch) const {
  Batch taken;
  for (const WeightedPart& part : parts_) {
    for (int64_t index = epoch * part.taken; index < (epoch + 1) * part.taken; ++index)
      taken.push_back(examples_[part.first + index % part.size]);
  }
  std::vector<BatchView> groups = by_prompt_ ? group_by_prompt(taken) : std::vector<BatchView>();
  if (!shuffle_) return taken;
  Random random(seed_, epoch);
  if (!by_prompt_) {
    random.shuffle(std::span(taken));
    return taken;
  }
  random.shuffle(std::span(groups));
  Batch order;
  for (const BatchView group : groups) order.insert(order.end(), group.begin(), group.end());
  return order;
}

int64_t EpochSampler::steps_per_epoch() const { return divide_up(epoch_size(parts_), step_size_); }

Batch EpochSampler::step(int64_t number) {
  const int64_t epoch = (number - 1) / steps_per_epoch();
  if (std::exchange(epoch_, epoch) != epoch) order_ = order_of(epoch);
  const int64_t first = (number - 1) % steps_per_epoch() * step_size_;
  return {order_.begin() + first, order_.begin() + std::min(first + step_size_, std::ssize(order_))};
}

double EpochSampler::epoch_at(int64_t number) const { return ratio(number, steps_per_epoch()); }

std::vector<Batch> EpochSampler::first_uses(int64_t /*done*/, int64_t last) {
  std::vector<Batch> steps;
  if (examples_.empty()) return steps;
  const Example* const start = std::ranges::min(examples_);
  std::vector<bool> is_used(examples_.size());
  for (int64_t number = 1, unused = std::ssize(examples_); number <= last && unused > 0; ++number) {
    Batch own = step(number);
    const int64_t before = unused;
    for (const Example* example : own) {
      unused -= is_used[example - start] ? 0 : 1;
      is_used[example - start] = true;
    }
    if (unused < before) steps.push_back(std::move(own));
  }
  return steps;
}

std::vector<BatchView> group_by_prompt(Batch& examples) {
  std::unordered_map<uint64_t, size_t> places;
  for (const Example* example : examples) places.emplace(example->prompt_key, places.size());
  const auto place_of = [&](const Example* example) { return places.at(example->prompt_key); };
  std::ranges::stable_sort(examples, {}, place_of);
  std::vector<BatchView> groups;
  for (BatchView left = examples; !left.empty(); left = left.subspan(groups.back().size()))
    groups.emplace_back(left.begin(), std::ranges::upper_bound(left, place_of(left.front()), {}, place_of));
  return groups;
}

std::vector<Batch> cut_into_batches(BatchView examples, int64_t size) {
  std::vector<Batch> batches;
  for (int64_t first = 0; first < std::ssize(examples); first += size)
    batches.emplace_back(examples.begin() + first,
                         examples.begin() + std::min(first + size, std::ssize(examples)));
  return batches;
}

Batch batch_of(std::span<Example> examples) {
  Batch batch;
  for (Example& example : examples) batch.push_back(&example);
  return batch;
}

}  // namespace prefopt
