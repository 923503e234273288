#pragma once

#include "base/crypto/keystream.h"
#include "data/batch/step_cutter.h"
#include "model/ops/kernels.h"
#include "model/params/parameters.h"
#include "train/dist/group.h"
#include "train/privacy/ledger.h"

namespace prefopt {

/// What DP-SGD adds to a step: each privacy unit's gradient is clipped as a whole, the clipped gradients are
/// summed and noised once, and the sum is divided by the fixed batch size.
///
/// The backward writes per-sample gradients, one for each unit of a micro-batch. With LoRA there is room for
/// several. With every weight trained there is room for one, so a micro-batch holds one unit.
class DpSgd {
 public:
  /// Only the first rank has a `ledger`.
  DpSgd(const PrivacySettings& settings, Ledger* ledger, const Parameters& parameters, ops::Kernels kernels,
        const Group& group);

  [[nodiscard]] bool hides_data() const { return !settings_.insecure_seed; }

  /// Counts a step in the ledger, once however often it is tried. No rank has the step's sum before the first
  /// has added its term, so this precedes every release.
  void spend_budget();
  /// This rank's units, in micro-batches. Only a unit that is alone in them may span several.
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
  double weight_;  ///< what each unit's clipped gradient is multiplied by
  double epsilon_ = 0;
};

}  // namespace prefopt
