#pragma once

#include <cstdint>
#include <span>

#include "config/config.h"
#include "data/example.h"
#include "data/source_weights.h"

namespace prefopt {

/// Chooses the examples of each step. Steps count from 1.
class StepSampler {
 public:
  StepSampler() = default;
  StepSampler(const StepSampler&) = delete;
  StepSampler& operator=(const StepSampler&) = delete;
  virtual ~StepSampler() = default;

  /// A step's examples, which are the same on every rank and whenever they are asked for.
  virtual Batch step(int64_t number) = 0;
  [[nodiscard]] virtual double epoch_at(int64_t number) const = 0;
  /// Batches that hold every example of the steps after `done`, up to `last`, for the reference to score.
  virtual std::vector<Batch> first_uses(int64_t done, int64_t last) = 0;
};

/// Samples in epochs. A step's examples depend only on the seed and the step's number.
class EpochSampler final : public StepSampler {
 public:
  /// Makes a sampler. With `by_prompt`, a prompt's examples stay together and are shuffled as one.
  EpochSampler(std::span<Example> examples, int64_t step_size, bool shuffle, uint64_t seed,
               bool by_prompt = false);
  EpochSampler(std::span<Example> examples, int64_t step_size, const DataConfig& data, uint64_t seed)
      : EpochSampler(examples, step_size, data.shuffle, seed, data.group_by_prompt) {}

  /// The number of steps in an epoch. The last step may be short.
  [[nodiscard]] int64_t steps_per_epoch() const;
  Batch step(int64_t number) override;
  [[nodiscard]] double epoch_at(int64_t number) const override;
  /// Returns the steps that bring new examples as they are, so that the first step's rewards are exactly
  /// zero.
  std::vector<Batch> first_uses(int64_t done, int64_t last) override;

 private:
  [[nodiscard]] Batch order_of(int64_t epoch) const;

  /// The examples, with each weighted source in a seeded order, through which the epochs go round.
  Batch examples_;
  std::vector<WeightedPart> parts_;
  bool by_prompt_;
  int64_t step_size_;
  bool shuffle_;
  uint64_t seed_;
  int64_t epoch_ = -1;
  Batch order_;  ///< the order of the examples in `epoch_`
};

/// A batch of all the examples, in order.
Batch batch_of(std::span<Example> examples);
/// Makes each prompt's examples adjacent, in order of first appearance, and returns the groups.
std::vector<BatchView> group_by_prompt(Batch& examples);
/// Cuts examples into consecutive batches of `size`, of which the last may be short.
std::vector<Batch> cut_into_batches(BatchView examples, int64_t size);

}  // namespace prefopt
