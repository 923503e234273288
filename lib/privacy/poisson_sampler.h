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
  /// A unit whose rows were all dropped has no example, and is drawn like any other.
  PoissonSampler(std::span<Example> examples, const PrivacyPlan& plan, Group& group);

  /// A unit's examples are next to each other. There may be none.
  Batch step(int64_t number) override;
  [[nodiscard]] double epoch_at(int64_t number) const override { return static_cast<double>(number) * rate_; }
  std::vector<Batch> first_uses(int64_t done, int64_t last) override;

 private:
  Batch by_unit_;
  int64_t units_;
  int64_t batch_;
  double rate_;
  Keystream::Key key_;
  Group& group_;
};

}  // namespace prefopt
