#pragma once

#include <map>

#include "train/privacy/loss_distribution.h"

namespace prefopt {

/// Computes upper bounds on ε at one δ. Each mechanism's distribution is cached for later calls.
class Accountant {
 public:
  struct Bound {
    double epsilon;
    const char* method;  ///< "pld", or "rdp" where the privacy loss distribution lacks the precision
  };

  explicit Accountant(double delta) : delta_(delta) {}

  Bound bound(std::vector<GaussianSteps> history);
  double epsilon(std::vector<GaussianSteps> history) { return bound(std::move(history)).epsilon; }

 private:
  double loss_epsilon(const std::vector<GaussianSteps>& history);

  double delta_;
  std::map<std::array<double, 3>, std::array<LossDistribution, 2>> distributions_;  ///< by q, σ and spacing
};

/// Finds the noise multiplier whose ε is at most `target`, and within 0.01% of it. Throws if there is none.
double calibrate_noise(double sample_rate, int64_t steps, double delta, double target);

}  // namespace prefopt
