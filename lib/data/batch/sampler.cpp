#include "data/batch/sampler.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/arithmetic.h"
#include "base/random.h"

namespace prefopt {

EpochSampler::EpochSampler(std::span<Example> examples, int64_t step_size, bool shuffle, uint64_t seed,
                           bool by_prompt)
    : examples_(batch_of(examples)), step_size_(step_size), shuffle_(shuffle), seed_(seed) {
  if (by_prompt) groups_ = group_by_prompt(examples_);
}

Batch EpochSampler::order_of(int64_t epoch) const {
  Batch order = examples_;
  if (!shuffle_) return order;
  Random random(seed_, epoch);
  if (groups_.empty()) random.shuffle(std::span(order));
  std::vector<BatchView> groups = groups_;
  random.shuffle(std::span(groups));
  for (auto next = order.begin(); const BatchView group : groups) next = std::ranges::copy(group, next).out;
  return order;
}

int64_t EpochSampler::steps_per_epoch() const { return divide_up(std::ssize(examples_), step_size_); }

Batch EpochSampler::step(int64_t number) {
  const int64_t epoch = (number - 1) / steps_per_epoch();
  if (std::exchange(epoch_, epoch) != epoch) order_ = order_of(epoch);
  const int64_t first = (number - 1) % steps_per_epoch() * step_size_;
  return {order_.begin() + first, order_.begin() + std::min(first + step_size_, std::ssize(order_))};
}

double EpochSampler::epoch_at(int64_t number) const { return ratio(number, steps_per_epoch()); }

std::vector<Batch> EpochSampler::first_uses(int64_t /*done*/, int64_t last) {
  std::vector<Batch> steps;
  for (int64_t number = 1; number <= std::min(last, steps_per_epoch()); ++number)
    steps.push_back(step(number));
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
