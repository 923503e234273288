#pragma once

#include "base/keystream.h"
#include "data/sampler.h"
#include "dist/group.h"
#include "privacy/plan.h"

namespace prefopt {

/// A key that no one else has, unless the plan has an insecure seed. It is never saved.
Keystream::Key make_key(const PrivacyPlan& plan, std::string_view purpose, int rank);

/// Draws each unit with the plan's probability at each step, on the first rank, from its secret key. Every
/// method that draws is a collective.
class PoissonSampler final : public StepSampler {
 public:
  /// Steps and units, in order.
  using Draws = std::vector<std::pair<int64_t, int64_t>>;

  /// A unit whose rows were all dropped has no example, and is drawn like any other.
  PoissonSampler(std::span<Example> examples, const PrivacyPlan& plan, Group& group);

  /// A unit's examples are next to each other. There may be none.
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
  int64_t window_ = -1;  ///< the steps are drawn about an epoch at a time
  Draws draws_;          ///< of that window
};

}  // namespace prefopt
