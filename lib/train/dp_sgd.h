#pragma once

#include "base/crypto/keystream.h"
#include "data/batch/step_cutter.h"
#include "model/ops/kernels.h"
#include "model/params/parameters.h"
#include "train/dist/group.h"
#include "train/privacy/ledger.h"

namespace prefopt {

/// The parts of a step that DP-SGD adds. Each privacy unit's gradient is clipped as a whole. The clipped
/// gradients are summed, noised once, and divided by the fixed batch size.
///
/// The backward writes per-sample gradients, one for each unit of a micro-batch. With LoRA there is room for
/// several. With every weight trained there is room for one, so a micro-batch holds one unit.
class DpSgd {
 public:
  /// `ledger` is null on all ranks but rank 0.
  DpSgd(const PrivacySettings& settings, Ledger* ledger, const Parameters& parameters, ops::Kernels kernels,
        const Group& group);

  [[nodiscard]] bool hides_data() const { return !settings_.insecure_seed; }

  /// Counts a step in the ledger, once however often it is tried. No rank has the step's sum before rank 0
  /// has added its term, so the step is counted before anything is released.
  void spend_budget();
  /// Cuts this rank's units into micro-batches. A unit that spans several micro-batches has them to itself.
  [[nodiscard]] StepShare cut(BatchView step, const Collator& collator) const;
  /// Clips the gradients of the units that end with that micro-batch, and adds them to the step's gradient.
  void clip(const MicroBatch& batch) const;
  void add_noise(int64_t step) const;
  /// Drops the half-done units of an attempt that ran out of memory, and so released nothing.
  void discard() const { parameters_.per_sample_gradients().zero_(); }
  /// A step's metrics, from the `sums` that MetricSums gives, with ε so far.
  [[nodiscard]] Json metrics(Json sums, BatchView step) const;

 private:
  /// How many of these units, from the first, go into one micro-batch.
  [[nodiscard]] size_t count_fitting(std::span<const BatchView> units, const Collator& collator) const;

  PrivacySettings settings_;
  Ledger* ledger_;
  const Parameters& parameters_;
  ops::Kernels kernels_;
  int rank_;
  int ranks_;
  Keystream::Key key_;
  double weight_;  ///< the factor of each unit's clipped gradient
  double epsilon_ = 0;
};

}  // namespace prefopt
