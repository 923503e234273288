#pragma once

#include <string>
#include <vector>

#include "run/plan/workload.h"

namespace prefopt {

/// The changes of settings that would make a run fit in memory, as command-line overrides. The changes that
/// keep the result come first.
std::vector<std::string> find_remedies(const Config& config, const Workload& workload,
                                       const Hardware& hardware);

std::string describe_remedies(const std::vector<std::string>& remedies);

/// The error for a run that does not fit: the memory that it needs and has, and the remedies.
std::string describe_shortage(const Config& config, const Workload& workload, const Hardware& hardware);

}  // namespace prefopt
