#pragma once

#include <functional>

#include "config/config.h"
#include "dist/group.h"

namespace prefopt {

/// `distributed.processes`, with `auto` decided.
int count_local_ranks(const Config& config);

/// Runs `work` as one of the ranks that a launcher started. With no launcher, it starts
/// `distributed.processes` ranks of this same command and exits as they do. One rank needs no other process,
/// unless `always_connect`.
///
/// What one rank throws ends them all with its message. They must throw Stopped together.
void run_on_ranks(const Config& config, const std::function<void(Group&)>& work, bool always_connect = false);

/// How many of the ranks have what this one has.
struct Neighbours {
  int on_machine;
  int on_cores;  ///< fewer where the launcher gave each its own
};
Neighbours count_neighbours(Group& group);

}  // namespace prefopt
