#include "train/privacy/loss_distribution.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/fft_irfft.h>
#include <ATen/ops/fft_rfft.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <limits>
#include <numbers>

namespace prefopt {
namespace {

/// The grid's reach, in standard deviations. The mass of 1e-17 beyond it counts as the worst case.
constexpr double kReach = 8.5;
/// The share of δ that each tail outside the window may take.
constexpr double kTailShare = 1e-5;

double order_at(int index) { return std::exp2(0.75 * index - 7); }

/// The x at which privacy_loss() equals `loss`.
double inverse_privacy_loss(const GaussianSteps& mechanism, double loss) {
  const double rate = mechanism.sample_rate;
  const double rest = loss > 0 ? std::log1p((rate - 1) * std::exp(-loss)) + loss - std::log(rate) : 0;
  const double near_zero = std::expm1(std::min(loss, 1.0)) / rate;
  if (rate < 1 && near_zero <= -1) return -std::numeric_limits<double>::infinity();
  const double exponent = rate == 1 ? loss : loss < 1 ? std::log1p(near_zero) : rest;
  return mechanism.noise_multiplier * mechanism.noise_multiplier * exponent + 0.5;
}

/// A normal distribution's mass on each side of a place, each exact where it is small.
struct Tails {
  explicit Tails(double deviations)
      : is_right(deviations > 0), small(std::erfc(std::abs(deviations) / std::numbers::sqrt2) / 2) {}

  [[nodiscard]] double below() const { return is_right ? 1 - small : small; }
  [[nodiscard]] double above() const { return is_right ? small : 1 - small; }
  [[nodiscard]] double up_to(const Tails& next) const {
    return is_right ? small - next.small : next.below() - small;
  }

  bool is_right;
  double small;
};

/// Multiplies `spectrum` by `other` to the power of `count`, elementwise.
void multiply_by_power(const at::Tensor& spectrum, const at::Tensor& other, int64_t count) {
  auto* const product = static_cast<std::complex<double>*>(spectrum.data_ptr());
  const auto* const base = static_cast<const std::complex<double>*>(other.data_ptr());
  const auto power = static_cast<double>(count);
  const double negligible = std::exp(-140 / power);
  for (int64_t index = 0, size = spectrum.numel(); index < size; ++index) {
    const double square = base[index].real() * base[index].real() + base[index].imag() * base[index].imag();
    product[index] *=
        square < negligible ? 0 : std::polar(std::pow(square, power / 2), power * std::arg(base[index]));
  }
}

}  // namespace

double privacy_loss(const GaussianSteps& mechanism, double x) {
  const double rate = mechanism.sample_rate;
  const double exponent = (x - 0.5) / (mechanism.noise_multiplier * mechanism.noise_multiplier);
  if (rate == 1) return exponent;
  return exponent < 1 ? std::log1p(rate * std::expm1(exponent))
                      : exponent + std::log(rate + (1 - rate) * std::exp(-exponent));
}

double LossDistribution::span_of(const GaussianSteps& mechanism) {
  const double reach = kReach * mechanism.noise_multiplier;
  return privacy_loss(mechanism, 1 + reach) - privacy_loss(mechanism, -reach);
}

void LossDistribution::connect(size_t index, double mass, double other) {
  const double loss = static_cast<double>(first_ + static_cast<int64_t>(index)) * spacing_;
  // Where the other weight has underflowed, all of the mass goes up.
  const double excess = other > 1e-300 ? mass - std::exp(std::log(other) + loss) : mass;
  const double upper = std::clamp(excess / -std::expm1(-spacing_), 0.0, std::max(mass, 0.0));
  masses_[index] += std::max(mass, 0.0) - upper;
  masses_[index + 1] += upper;
}

std::array<LossDistribution, 2> LossDistribution::of(const GaussianSteps& mechanism, double spacing) {
  const double rate = mechanism.sample_rate;
  const double sigma = mechanism.noise_multiplier;
  const auto first = static_cast<int64_t>(std::floor(privacy_loss(mechanism, -kReach * sigma) / spacing));
  const auto last = static_cast<int64_t>(std::ceil(privacy_loss(mechanism, 1 + kReach * sigma) / spacing));
  // Adding a unit swaps P and Q, which mirrors the loss.
  std::array<LossDistribution, 2> both;
  auto& [removed, added] = both;
  removed.spacing_ = added.spacing_ = spacing;
  removed.first_ = first;
  added.first_ = -last;
  removed.masses_ = added.masses_ = std::vector<double>(last - first + 1);

  const auto tails_at = [&](int64_t point) {
    const double x = inverse_privacy_loss(mechanism, static_cast<double>(point) * spacing);
    return std::pair{Tails(x / sigma), Tails((x - 1) / sigma)};
  };
  auto [without, with] = tails_at(first);
  removed.masses_.front() = (1 - rate) * without.below() + rate * with.below();
  added.infinite_mass_ = without.below();
  for (int64_t point = first; point < last; ++point) {
    const auto [next_without, next_with] = tails_at(point + 1);
    const double under_q = without.up_to(next_without);
    const double under_p = (1 - rate) * under_q + rate * with.up_to(next_with);
    removed.connect(point - first, under_p, under_q);
    added.connect(last - point - 1, under_q, under_p);
    without = next_without;
    with = next_with;
  }
  removed.infinite_mass_ = (1 - rate) * without.above() + rate * with.above();
  added.masses_.front() += without.above();
  for (LossDistribution& each : both) each.find_moments();
  return both;
}

void LossDistribution::find_moments() {
  // Horner's rule sums from the far end to the one that dominates, so that nothing overflows. The floor keeps
  // denormals out, and can only widen a window.
  constexpr double kFloor = 1e-200;
  std::array<double, kOrders> decays{};
  for (int order = 0; order < kOrders; ++order) decays[order] = std::exp(-order_at(order) * spacing_);
  for (const int side : {0, 1}) {
    std::array<double, kOrders> sums{};
    for (size_t index = 0; index < masses_.size(); ++index) {
      const double mass = masses_[side == 0 ? index : masses_.size() - 1 - index] + kFloor;
      for (int order = 0; order < kOrders; ++order) sums[order] = sums[order] * decays[order] + mass;
    }
    const auto end = static_cast<double>(side == 0 ? first_ + std::ssize(masses_) - 1 : -first_);
    for (int order = 0; order < kOrders; ++order)
      log_moments_[side][order] = std::log(sums[order]) + order_at(order) * end * spacing_;
  }
}

std::pair<int64_t, int64_t> LossDistribution::window(std::span<const Repeated> parts, double delta) {
  std::array<int64_t, 2> reach{};
  for (const int side : {0, 1}) {
    double least = INFINITY;
    for (int order = 0; order < kOrders; ++order) {
      double bound = -std::log(kTailShare * delta);
      for (const auto& [step, count] : parts)
        bound += static_cast<double>(count) * step->log_moments_[side][order];
      least = std::min(least, bound / order_at(order));
    }
    reach[side] = std::llround(least / parts[0].step->spacing_) + 1;
  }
  return {-reach[1], reach[0]};
}

double LossDistribution::epsilon(std::span<const Repeated> parts, double delta) {
  const auto [low, high] = window(parts, delta);
  const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(high - low + 2)));
  const auto wrapped = [&](int64_t point) { return point & (size - 1); };

  // The mass above the window wraps around to its bottom, so it is added to δ here. So is the FFT's rounding
  // error, which grows with the power.
  double fixed_delta = kTailShare * delta + 1e-15;
  const at::Tensor spectrum = at::ones({size / 2 + 1}, at::kComplexDouble);
  for (const auto& [step, count] : parts) {
    fixed_delta += static_cast<double>(count) * (step->infinite_mass_ + 2e-16);
    const at::Tensor padded = at::zeros({size}, at::kDouble);
    auto* const data = padded.data_ptr<double>();
    for (int64_t point = step->first_; const double mass : step->masses_) data[wrapped(point++)] += mass;
    multiply_by_power(spectrum, at::fft_rfft(padded).contiguous(), count);
  }
  if (fixed_delta > delta / 2) return INFINITY;
  const at::Tensor composed = at::fft_irfft(spectrum, size).contiguous();
  const auto* const masses = composed.data_ptr<double>();

  // δ(ε) = fixed_delta + Σ mass · (1 - exp(ε - loss)), over the losses above ε. It grows as ε goes down.
  const double spacing = parts[0].step->spacing_;
  const double decay = std::exp(-spacing);
  double above = fixed_delta;
  double discounted = 0;
  for (int64_t point = high; point > std::max<int64_t>(low, 0); --point) {
    above += masses[wrapped(point)];
    discounted = (discounted + masses[wrapped(point)]) * decay;
    if (above - discounted > delta)
      return static_cast<double>(point - 1) * spacing + std::log((above - delta) / discounted);
  }
  return static_cast<double>(std::max<int64_t>(low, 0)) * spacing;
}

}  // namespace prefopt
