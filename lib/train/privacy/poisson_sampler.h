#pragma once

#include "base/crypto/keystream.h"
#include "data/batch/sampler.h"
#include "train/dist/group.h"
#include "train/privacy/settings.h"

namespace prefopt {

/// A secret key, or one derived from `privacy.insecure_seed` if that is set. It is never saved.
Keystream::Key make_key(const PrivacySettings& settings, std::string_view purpose, int rank);

/// Draws each unit into each step with the sample rate. Rank 0 draws from its secret key, so every method
/// that draws is a collective.
class PoissonSampler final : public StepSampler {
 public:
  /// Sorted pairs of a step and a unit that it draws.
  using Draws = std::vector<std::pair<int64_t, int64_t>>;

  /// A unit whose rows were all dropped has no example, and is drawn like any other.
  PoissonSampler(std::span<Example> examples, const PrivacySettings& settings, Group& group);

  /// The examples that a step draws, grouped by unit. The batch may be empty.
  Batch step(int64_t number) override;
  [[nodiscard]] double epoch_at(int64_t number) const override { return static_cast<double>(number) * rate_; }
  std::vector<Batch> first_uses(int64_t done, int64_t last) override;

 private:
  std::vector<int64_t> draw(int64_t number);

  Batch by_unit_;
  int64_t units_;
  int64_t batch_;
  double rate_;
  Keystream::Key key_;
  Group& group_;
  int64_t window_ = -1;  ///< the window of steps that is drawn; a window is about an epoch
  Draws draws_;          ///< the draws of `window_`
};

}  // namespace prefopt
