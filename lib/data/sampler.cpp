#include "data/sampler.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/random.h"

namespace prefopt {

Sampler::Sampler(std::span<Example> examples, int64_t step_size, bool shuffle, uint64_t seed)
    : examples_(examples), step_size_(step_size), shuffle_(shuffle), seed_(seed) {}

int64_t Sampler::steps_per_epoch() const { return divide_up(std::ssize(examples_), step_size_); }

Batch Sampler::step(int64_t number) {
  const int64_t epoch = (number - 1) / steps_per_epoch();
  if (std::exchange(epoch_, epoch) != epoch) {
    order_ = batch_of(examples_);
    if (shuffle_) Random(seed_, epoch).shuffle(std::span(order_));
  }
  const int64_t first = (number - 1) % steps_per_epoch() * step_size_;
  return {order_.begin() + first, order_.begin() + std::min(first + step_size_, std::ssize(order_))};
}

double Sampler::epoch_at(int64_t number) const { return ratio(number, steps_per_epoch()); }

std::vector<Batch> Sampler::first_uses(int64_t /*done*/, int64_t last) {
  std::vector<Batch> steps;
  for (int64_t number = 1; number <= std::min(last, steps_per_epoch()); ++number)
    steps.push_back(step(number));
  return steps;
}

std::vector<Batch> cut_into_rounds(BatchView examples, int64_t size) {
  std::vector<Batch> rounds;
  for (int64_t first = 0; first < std::ssize(examples); first += size)
    rounds.emplace_back(examples.begin() + first,
                        examples.begin() + std::min(first + size, std::ssize(examples)));
  return rounds;
}

Batch batch_of(std::span<Example> examples) {
  Batch batch;
  for (Example& example : examples) batch.push_back(&example);
  return batch;
}

}  // namespace prefopt
