#pragma once

#include <functional>

#include "config/config.h"
#include "train/dist/group.h"

namespace prefopt {

/// The number of ranks to start: `distributed.processes`, or for `auto` one per GPU and at least one.
int count_local_ranks(const DistributedConfig& distributed, const TrainingConfig& training);

/// Runs `work` as one of the ranks that a launcher started. With no launcher, it starts
/// `distributed.processes` ranks of this same command and exits as they do. One rank needs no other process,
/// unless `always_connect`.
///
/// An exception on one rank ends all ranks with its message. All ranks must throw Stopped together.
void run_on_ranks(const DistributedConfig& distributed, const TrainingConfig& training,
                  const std::function<void(Group&)>& work, bool always_connect = false);

/// How many ranks share this rank's machine and its cores, itself included.
struct Neighbours {
  int on_machine;
  int on_cores;  ///< fewer than `on_machine` if the launcher gave each rank its own cores
};
Neighbours count_neighbours(Group& group);

}  // namespace prefopt
