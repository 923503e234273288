#include "train/privacy/renyi.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "train/privacy/loss_distribution.h"

namespace prefopt {
namespace {

/// log E[(P/Q)^order] under Q = N(0, σ²). The integrand is analytic in a strip of half-width πσ², so the
/// trapezoid rule at this spacing is exact to rounding, for any real order.
double log_moment(const GaussianSteps& mechanism, double order) {
  constexpr double kReach = 12;
  const double sigma = mechanism.noise_multiplier;
  const double spacing = std::min(sigma / 4, sigma * sigma / 2);
  std::vector<double> logs(static_cast<size_t>((order + 2 * kReach * sigma) / spacing));
  for (size_t index = 0; index < logs.size(); ++index) {
    const double x = static_cast<double>(index) * spacing - kReach * sigma;
    logs[index] = order * privacy_loss(mechanism, x) - x * x / (2 * sigma * sigma);
  }
  const double top = std::ranges::max(logs);
  double sum = 0;
  for (const double each : logs) sum += std::exp(each - top);
  constexpr double kRounding = 1e-15;
  return top + std::log(sum * spacing / (sigma * std::sqrt(2 * std::numbers::pi))) + kRounding;
}

/// The Rényi order to try after `order`. The orders are Opacus's, and then ever wider apart.
double next_order(double order) {
  return order < 10.95 ? order + 0.1 : order < 63.5 ? order + 1 : order * 1.25;
}

}  // namespace

double renyi_epsilon(std::span<const GaussianSteps> history, double delta) {
  constexpr double kLastOrder = 1e6;
  // Every order gives a bound, and the bounds have one minimum.
  double best = INFINITY;
  for (double order = 1.1; order < kLastOrder;
       order = next_order(order)) {  // NOLINT(bugprone-float-loop-counter)
    double divergence = 0;
    for (const GaussianSteps& mechanism : history)
      divergence += static_cast<double>(mechanism.steps) * log_moment(mechanism, order) / (order - 1);
    const double epsilon = divergence + std::log1p(-1 / order) - std::log(delta * order) / (order - 1);
    if (epsilon >= best) break;
    best = epsilon;
  }
  return std::max(best, 0.0);
}

}  // namespace prefopt
