#pragma once

#include <span>

#include "train/privacy/mechanism.h"

namespace prefopt {

/// Bounds ε by Rényi divergences (Mironov et al. 2019), converted as in Balle et al. 2020. The bound is
/// looser than that of the privacy loss distribution, but has no limit of precision.
double renyi_epsilon(std::span<const GaussianSteps> history, double delta);

}  // namespace prefopt
