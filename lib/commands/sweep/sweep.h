#pragma once

#include <ostream>

#include "commands/sweep/grid.h"

namespace prefopt {

struct SweepRequest {
  std::string config;
  std::vector<std::string> assignments;
  std::optional<int64_t>
      workers;  ///< the runs that train at once on this machine; by default one for each GPU
  bool finishes_all = false;
  bool json = false;
};

/// Trains the runs of the grid that are not finished, lost or taken by another process, and then ranks them
/// all.
void sweep(const SweepRequest& request, std::ostream& out);

}  // namespace prefopt
