#pragma once

#include <optional>
#include <ostream>

#include "config/config.h"

namespace prefopt {

struct AuditRequest {
  std::optional<int64_t> top;        ///< how many rows are printed
  std::optional<std::string> write;  ///< a file for the training rows without the worst
  double drop = 0;                   ///< the share that the file leaves out
  bool json = false;
};

/// Prints a config's training rows that the other rows contradict most, the worst first.
void audit(Config config, const AuditRequest& request, std::ostream& out);

}  // namespace prefopt
