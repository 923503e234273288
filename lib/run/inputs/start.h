#pragma once

#include "run/inputs/inputs.h"
#include "train/dist/group.h"

// The start-up work of all ranks: checking that they agree, and loading the inputs.
namespace prefopt {

/// Refuses ranks that differ in their build or their config, and rows from a pipe, which only one could read.
void require_same_config(Group& group, const Config& config);

/// Runs `work` on the first rank of each machine, and then on the others, which find its downloads in the
/// cache.
void run_local_leader_first(Group& group, const Config& config, const std::function<void()>& work);

/// A run's inputs and weight files, downloaded and tokenised.
struct LoadedInputs {
  explicit LoadedInputs(const Config& config, Intent intent = Intent::start);

  Inputs inputs;
  InputWeights files;
};

/// Loads the inputs on each machine's first rank, with no timeout. The others then read the caches.
std::unique_ptr<LoadedInputs> load_inputs(const Config& config, Intent intent, Group& group);

void require_same_private_rows(Group& group, const Dataset& data);

}  // namespace prefopt
