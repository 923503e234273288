#pragma once

#include "run/inputs/inputs.h"
#include "train/dist/group.h"

// What the ranks do together before they may trust each other's collectives.
namespace prefopt {

/// Refuses ranks that differ in their build or their config, and rows from a pipe, which only one could read.
void require_same_config(Group& group, const Config& config);

/// Runs `work` on the first rank of each machine, and then on the others, which find its downloads in the
/// cache.
void in_turns(Group& group, const Config& config, const std::function<void()>& work);

/// All that a run needs of the network and the tokenizer.
struct LoadedInputs {
  explicit LoadedInputs(const Config& config, Intent intent = Intent::start);

  Inputs inputs;
  InputWeights files;
};

/// The first rank of each machine downloads and tokenises, for as long as that takes. The others then find it
/// all in the caches.
std::unique_ptr<LoadedInputs> load_inputs(const Config& config, Intent intent, Group& group);

void require_same_private_rows(Group& group, const Dataset& data);

}  // namespace prefopt
