#pragma once

#include <optional>
#include <string>

#include "base/json.h"
#include "config/config.h"

namespace prefopt {

/// What `prefopt plan` is asked. Whatever is left out is this machine's.
struct PlanQuery {
  std::optional<int> ranks;
  std::optional<std::string> memory;  ///< of each rank

  /// Reads no weights, and writes nothing but the token cache.
  [[nodiscard]] Json answer(const Config& config) const;
};

/// That answer, for people.
std::string describe_plan(const Json& answer);

}  // namespace prefopt
