#pragma once

#include <optional>
#include <string>

#include "base/json/json.h"
#include "config/config.h"

namespace prefopt {

/// The flags of `prefopt plan`. A flag that is left out takes this machine's value, except that with
/// `memory` the host is not taken to be this one.
struct PlanQuery {
  std::optional<int> ranks;
  std::optional<std::string> memory;       ///< the memory of each rank
  std::optional<std::string> host_memory;  ///< the memory of each machine that has GPUs

  /// The memory plan as JSON. Needs no rows and no tokenizer, reads no weights, and writes nothing but the
  /// token cache.
  [[nodiscard]] Json answer(Config config) const;
};

/// Formats PlanQuery::answer() for people.
std::string describe_plan(const Json& answer);

}  // namespace prefopt
