#pragma once

#include "base/keystream.h"
#include "dist/group.h"
#include "model/decoder.h"
#include "objective/objective.h"
#include "privacy/ledger.h"
#include "train/gradient_source.h"

namespace prefopt {

/// DP-SGD's gradient: each unit's own, clipped as a whole, summed, noised once, and divided by the fixed
/// batch size.
///
/// The decoder's sinks are the parameters' unit gradients. With LoRA there are several, and one backward
/// fills one for each unit of a stream. With every weight trained there is one, and a stream holds one unit.
class PrivateRunner final : public GradientSource {
 public:
  struct Parts {
    const Collator& collator;
    const Decoder& decoder;
    const Objective& objective;
    const Parameters& parameters;
    const Group& group;
    const PrivacyPlan& plan;
    Ledger* ledger;  ///< the first rank's
    uint64_t seed;   ///< for dropout alone
  };

  explicit PrivateRunner(const Parts& parts);

  /// Counts the step in the ledger first, and once however often it is tried. No gradient is final before the
  /// last unit is clipped.
  RowCounts accumulate(BatchView step, int64_t number, const LayerDone& layer_done) override;
  [[nodiscard]] const at::Tensor& sums() const override { return tally_.sums(); }
  /// ε so far, and with an insecure seed the objective's means over the rows drawn.
  Json take_metrics(BatchView step) override;
  /// Whether a step is skipped would tell of the data.
  [[nodiscard]] bool may_skip() const override { return false; }

 private:
  [[nodiscard]] std::vector<BatchView> own_units(BatchView step) const;
  /// How many of these, from the first, go into one stream.
  [[nodiscard]] size_t count_fitting(std::span<const BatchView> units) const;
  /// Leaves each unit's gradient in its sink.
  void differentiate(std::span<const BatchView> units, uint64_t salt, RowCounts& rows);
  void clip(size_t units) const;
  void add_noise(uint64_t nonce) const;

  Parts parts_;
  Keystream::Key key_;
  double weight_;  ///< of a unit
  Tally tally_;
  double epsilon_ = 0;
  int64_t begun_ = -1;  ///< the latest step
};

}  // namespace prefopt
