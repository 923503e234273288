#pragma once

#include <span>

#include "train/privacy/mechanism.h"

namespace prefopt {

/// ε by Rényi divergences (Mironov et al. 2019), converted as in Balle et al. 2020. It is looser than the
/// privacy loss distribution, but has no limit of precision.
double renyi_epsilon(std::span<const GaussianSteps> history, double delta);

}  // namespace prefopt
