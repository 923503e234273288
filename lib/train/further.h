#pragma once

#include <span>

#include "base/json.h"
#include "config/config.h"

namespace prefopt {

/// Where `wanted` differs from the finished run in `folder` only by being longer, a sentence with the command
/// that trains that run's result for the rest, against the same reference. Otherwise empty.
std::string command_to_train_further(const fs::path& folder, const Config& wanted,
                                     std::span<const std::string> differences, const Json& summary);

}  // namespace prefopt
