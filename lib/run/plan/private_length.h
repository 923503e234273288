#pragma once

#include "run/plan/workload.h"

namespace prefopt {

/// `data.max_length` for a private run that leaves it at `auto`, and whose plan must not depend on its rows.
/// It is the model's context, halved until the memory plan fits.
int64_t private_length(Config config, Hardware hardware);

}  // namespace prefopt
