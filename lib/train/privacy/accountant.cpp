#include "train/privacy/accountant.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "train/privacy/renyi.h"

namespace prefopt {
namespace {

constexpr double kSpacing = 1e-4;
/// The largest grid. Losses that need more points, as at an ε of 50 or more, get a coarser spacing.
constexpr double kMostPoints = 1 << 21;
constexpr double kCoarsePoints = 1 << 18;

/// A point on the curve of log ε against log σ, which is nearly a line.
struct Probe {
  double log_noise;
  double excess;  ///< log(ε / target)
};

/// Narrows a bracket whose `low` noise exceeds the target ε and whose `high` noise meets it, and returns the
/// high end. It takes secant steps, and bisects when one end stops moving.
template <class Measure>
Probe narrow(Probe low, Probe high, double tolerance, const Measure& measure) {
  for (int same_side = 0; high.excess < -tolerance && high.log_noise - low.log_noise > tolerance / 100;) {
    const double crossing = (low.excess + tolerance / 2) / (low.excess - high.excess);
    const double share = std::abs(same_side) < 3 && crossing > 0 && crossing < 1 ? crossing : 0.5;
    const Probe next = measure(std::lerp(low.log_noise, high.log_noise, share));
    const int side = next.excess > 0 ? 1 : -1;
    same_side = same_side * side > 0 && share != 0.5 ? same_side + side : side;
    (side > 0 ? low : high) = next;
  }
  return high;
}

/// Finds the log σ that meets the target: walks from `start` in growing strides to a bracket, and narrows it.
template <class Measure>
double find_log_noise(double start, double stride, double tolerance, const Measure& measure) {
  Probe last = measure(start);
  for (const bool is_over = last.excess > 0;; stride *= 2) {
    const double next_noise = std::clamp(last.log_noise + (is_over ? stride : -stride),
                                         std::log(kLeastNoise) + 1e-9, std::log(kMostNoise));
    if (next_noise == last.log_noise) return next_noise;
    const Probe next = measure(next_noise);
    if ((next.excess > 0) != is_over)
      return narrow(is_over ? last : next, is_over ? next : last, tolerance, measure).log_noise;
    last = next;
  }
}

}  // namespace

double Accountant::loss_epsilon(const std::vector<GaussianSteps>& history) {
  double spacing = kSpacing;
  const auto widen_for = [&](double span) {
    if (span / spacing > kMostPoints)
      spacing *= std::exp2(std::ceil(std::log2(span / spacing / kCoarsePoints)));
  };
  for (const GaussianSteps& mechanism : history) widen_for(LossDistribution::span_of(mechanism));
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::array<std::vector<LossDistribution::Repeated>, 2> directions;
    for (const GaussianSteps& mechanism : history) {
      const auto [entry, is_new] =
          distributions_.try_emplace({mechanism.sample_rate, mechanism.noise_multiplier, spacing});
      if (is_new) entry->second = LossDistribution::of(mechanism, spacing);
      for (const size_t direction : {0, 1})
        directions[direction].push_back({&entry->second[direction], mechanism.steps});
    }
    const double tried = spacing;
    for (const auto& parts : directions) {
      const auto [low, high] = LossDistribution::window(parts, delta_);
      widen_for(static_cast<double>(high - low + 2) * tried);
    }
    if (spacing == tried)
      return std::max(LossDistribution::epsilon(directions[0], delta_),
                      LossDistribution::epsilon(directions[1], delta_));
  }
  return INFINITY;
}

Accountant::Bound Accountant::bound(std::vector<GaussianSteps> history) {
  std::erase_if(history, [](const GaussianSteps& mechanism) { return mechanism.steps == 0; });
  if (history.empty()) return {0, "pld"};
  if (std::ranges::any_of(
          history, [](const GaussianSteps& mechanism) { return mechanism.noise_multiplier < kLeastNoise; }))
    return {INFINITY, "none"};
  const double by_loss = loss_epsilon(history);
  return std::isfinite(by_loss) ? Bound{by_loss, "pld"} : Bound{renyi_epsilon(history, delta_), "rdp"};
}

double calibrate_noise(double sample_rate, int64_t steps, double delta, double target) {
  const auto probing = [&](const auto& epsilon_of) {
    return [&, epsilon_of](double log_noise) {
      return Probe{
          log_noise,
          std::log(epsilon_of(std::vector{GaussianSteps{sample_rate, std::exp(log_noise), steps}}) / target)};
    };
  };
  // Rényi's answer is cheap, and some 5% too high.
  const double rough = find_log_noise(
      0, 0.5, 1e-2, probing([&](const auto& history) { return renyi_epsilon(history, delta); }));
  const auto exact = probing([&](const auto& history) { return Accountant(delta).epsilon(history); });
  const double log_noise =
      find_log_noise(std::max(rough - 0.05, std::log(kLeastNoise) + 1e-9), 0.03, 1e-4, exact);
  if (log_noise >= std::log(kMostNoise) && exact(log_noise).excess > 0)
    throw InputError("no noise multiplier up to {} brings ε down to {}; raise it, or take fewer steps",
                     kMostNoise, target);
  return std::exp(log_noise);
}

}  // namespace prefopt
