#include "report/metrics/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace prefopt {
namespace {

constexpr double kZ = 1.959963984540054;

double logistic(double logit) { return 1 / (1 + std::exp(-logit)); }

/// The Wilson interval of a share. `shrinkage` is z² divided by the sample size.
Interval wilson_around(double share, double shrinkage) {
  const double centre = (share + shrinkage / 2) / (1 + shrinkage);
  const double half_width =
      std::sqrt(shrinkage * share * (1 - share) + shrinkage * shrinkage / 4) / (1 + shrinkage);
  return {std::clamp(centre - half_width, 0.0, share), std::clamp(centre + half_width, share, 1.0)};
}

/// The standard errors in half of an interval that holds for `count` tries at once.
double bonferroni_z(int64_t count) {
  double z = kZ;
  for (int bit = 2; bit > -30; --bit) {
    const double candidate = z + std::ldexp(1, bit);
    if (std::erfc(candidate / std::numbers::sqrt2) > 0.05 / static_cast<double>(count)) z = candidate;
  }
  return z;
}

}  // namespace

Interval wilson_interval(std::span<const Cluster> clusters) {
  Cluster all;
  for (const auto& [wins, pairs] : clusters) all = {all.wins + wins, all.pairs + pairs};
  const auto total = static_cast<double>(all.pairs);
  const double share = all.wins / total;
  double variance = 0;
  for (const auto& [wins, pairs] : clusters)
    variance += std::pow((wins * total - static_cast<double>(pairs) * all.wins) / (total * total), 2);
  const double count = variance > 0 ? std::min(share * (1 - share) / variance, static_cast<double>(all.pairs))
                                    : static_cast<double>(clusters.size());
  return wilson_around(share, kZ * kZ / count);
}

Interval best_of_mean_interval(Interval plain, int64_t count) {
  const double wider = (plain.high - plain.low) / 2 * (bonferroni_z(count) / kZ - 1);
  return count <= 1 ? plain : Interval{plain.low - wider, plain.high + wider};
}

Interval best_of_interval(double share, Interval plain, int64_t count) {
  if (count <= 1) return plain;
  const double z = bonferroni_z(count);
  // Recover the sample size from one end of the interval, which lies z standard errors from the share.
  const double end = share > 0.5 ? plain.low : plain.high;
  return wilson_around(share, std::pow((share - end) * z / kZ, 2) / (end * (1 - end)));
}

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double standard_deviation(std::span<const double> values) {
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / (static_cast<double>(values.size()) - 1));
}

Interval mean_interval(std::span<const double> values) {
  const double half_width = kZ * standard_deviation(values) / std::sqrt(static_cast<double>(values.size()));
  return {mean(values) - half_width, mean(values) + half_width};
}

Estimate win_rate_at_equal_length(std::span<const JudgedPair> pairs) {
  // The priors' deviations are 2.5 for the intercept and 10 for the slope.
  constexpr double kInterceptPrecision = 1 / 6.25;
  constexpr double kSlopePrecision = 1 / 100.0;
  constexpr int kNewtonSteps = 100;
  double squares = 0;
  for (const JudgedPair& pair : pairs) squares += pair.difference * pair.difference;
  const double scale = squares > 0 ? std::sqrt(squares / static_cast<double>(pairs.size())) : 1;
  double intercept = 0;
  double slope = 0;
  double variance = 0;
  for (int step = 0; step < kNewtonSteps; ++step) {
    std::array gradient{-kInterceptPrecision * intercept, -kSlopePrecision * slope};
    std::array hessian{kInterceptPrecision, 0.0, kSlopePrecision};  // its upper triangle
    for (const auto& [win, difference, weight] : pairs) {
      const double x = std::tanh(difference / scale);
      const double chance = logistic(intercept + slope * x);
      const double error = weight * (win - chance);
      const double spread = weight * chance * (1 - chance);
      gradient = {gradient[0] + error, gradient[1] + error * x};
      hessian = {hessian[0] + spread, hessian[1] + spread * x, hessian[2] + spread * x * x};
    }
    const double determinant = hessian[0] * hessian[2] - hessian[1] * hessian[1];
    const std::array move{(hessian[2] * gradient[0] - hessian[1] * gradient[1]) / determinant,
                          (hessian[0] * gradient[1] - hessian[1] * gradient[0]) / determinant};
    const double damping = std::max(1.0, std::hypot(move[0], move[1]));
    intercept += move[0] / damping;
    slope += move[1] / damping;
    variance = hessian[2] / determinant;
  }
  const double half_width = kZ * std::sqrt(variance);
  return {logistic(intercept), {logistic(intercept - half_width), logistic(intercept + half_width)}};
}

double quantile(std::vector<double> values, double fraction) {
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return NAN;
  std::ranges::sort(values);
  const double place = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

}  // namespace prefopt
