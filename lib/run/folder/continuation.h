#pragma once

#include <span>

#include "base/json/json.h"
#include "config/options/config_file.h"

namespace prefopt {

/// Returns advice with the command that trains a finished run's result further, against the same reference.
/// The result is empty unless `wanted` differs from the run in `folder` only by being longer.
std::string command_to_train_further(const fs::path& folder, const Config& wanted,
                                     std::span<const Difference> differences, const Json& summary);

}  // namespace prefopt
