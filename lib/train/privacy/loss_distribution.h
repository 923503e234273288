#pragma once

#include <array>
#include <span>
#include <vector>

#include "train/privacy/mechanism.h"

namespace prefopt {

/// One step's log(P(x) / Q(x)). Q = N(0, σ²) is without a unit, and P = (1 - q) Q + q N(1, σ²) is with it.
double privacy_loss(const GaussianSteps& mechanism, double x);

/// The privacy loss distribution of one step in one direction, on a grid with a fixed spacing.
///
/// The mass between two grid points is split between them so that its weight under both P and Q is kept
/// ("connect the dots", Doroshenko et al. 2022). That can only overstate δ at any ε, even after composition.
class LossDistribution {
 public:
  /// One step's two distributions: for removing a unit, and for adding one.
  static std::array<LossDistribution, 2> of(const GaussianSteps& mechanism, double spacing);
  /// The distance from the least to the greatest loss that of() would hold.
  static double span_of(const GaussianSteps& mechanism);

  struct Repeated {
    const LossDistribution* step;
    int64_t count;
  };
  /// The first and last points of the composed distribution that are worth computing for `delta`.
  static std::pair<int64_t, int64_t> window(std::span<const Repeated> parts, double delta);
  /// The ε of the parts, composed by FFT. Infinite where rounding would be too large a part of δ.
  static double epsilon(std::span<const Repeated> parts, double delta);

 private:
  static constexpr int kOrders = 24;

  /// Splits `mass` between the points `index` and `index + 1`. `other` is its mass under Q, if this is P.
  void connect(size_t index, double mass, double other);
  void find_moments();

  double spacing_ = 0;
  int64_t first_ = 0;  ///< the least point, in spacings
  std::vector<double> masses_;
  double infinite_mass_ = 0;
  /// log E[exp(λ · loss)] for each order λ of Chernoff's bound, and then for each -λ.
  std::array<std::array<double, kOrders>, 2> log_moments_{};
};

}  // namespace prefopt
