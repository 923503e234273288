#pragma once

#include <string>
#include <vector>

#include "train/memory/workload.h"

namespace prefopt {

/// For a run that does not fit: changes of its settings with which it would, as a command line states them.
/// Those that keep the result come first.
std::vector<std::string> find_remedies(const Config& config, const Workload& workload,
                                       const Hardware& hardware);

std::string describe_remedies(const std::vector<std::string>& remedies);

/// What such a run needs and has, and those remedies.
std::string describe_shortage(const Config& config, const Workload& workload, const Hardware& hardware);

}  // namespace prefopt
