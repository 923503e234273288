#pragma once

#include "run/plan/workload.h"

namespace prefopt {

/// Chooses `data.max_length` for a private run, without reading its rows. The result is the model's context,
/// halved until the memory plan fits.
int64_t private_length(Config config, Hardware hardware);

}  // namespace prefopt
