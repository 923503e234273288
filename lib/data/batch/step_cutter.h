#pragma once

#include <functional>

#include "data/batch/collator.h"
#include "data/batch/sampler.h"

namespace prefopt {

/// The examples of one forward and backward pass.
struct MicroBatch {
  Batch examples;  ///< empty if this rank runs only padding while other ranks work
  Shape shape;     ///< the shape, including any padding
  int64_t padding_tokens = 0;
  bool finishes_gradient = false;  ///< whether nothing is added to this rank's gradient after this pass
  /// In a private run, the number of tokens of each privacy unit, if the micro-batch has several.
  std::vector<int64_t> unit_tokens{};
  int64_t finished_units = 0;  ///< in a private run, the units whose gradients are whole after this pass
};

/// One rank's part of a step.
struct StepShare {
  std::vector<MicroBatch> batches;
  int64_t cost = 0;  ///< the share's Collator::cost()
};

/// Cuts each step into this rank's micro-batches, and picks their shapes.
class StepCutter {
 public:
  /// Makes a cutter. With Padding::bucket, it fits the length buckets to the first `steps` steps.
  StepCutter(const Collator& collator, StepSampler& sampler, int64_t steps, int rank, bool pad_across_ranks);

  [[nodiscard]] const Collator& collator() const { return collator_; }
  [[nodiscard]] StepShare cut(BatchView step) const;
  /// The length buckets, or else every shape that the run will have on any rank, the most frequent first.
  [[nodiscard]] std::vector<Shape> expected_shapes() const;
  /// Lowers the limit on a micro-batch's tokens, and fits the length buckets again.
  void limit_tokens(int64_t tokens);

 private:
  /// Micro-batches that take one shape: a rank's own, and with `pad_across_ranks` the other ranks' too.
  using Peers = std::vector<BatchView>;

  /// The micro-batches that `rank` runs, in order, as views of `shares`.
  [[nodiscard]] std::vector<Peers> peers_of(const std::vector<Batch>& shares, int rank) const;
  /// Calls `visit` with the micro-batches of every rank and step, up to a limit.
  void survey(const std::function<void(const Peers&)>& visit) const;
  void fit_buckets();
  [[nodiscard]] std::vector<Shape> unpadded_shapes(const Peers& peers) const;
  [[nodiscard]] Shape shape_for(const Peers& peers) const;

  Collator collator_;
  StepSampler& sampler_;
  int64_t steps_;
  int rank_;
  bool pad_across_ranks_;
  std::vector<Shape> buckets_;
};

}  // namespace prefopt
