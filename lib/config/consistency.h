#pragma once

#include "config/config.h"

namespace prefopt {

/// Checks what no single option can: required keys, contradictions, and settings that could not take effect.
void check_consistency(const Config& config);

}  // namespace prefopt
