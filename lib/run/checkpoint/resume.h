#pragma once

#include "config/config.h"
#include "run/checkpoint/directory.h"
#include "saved/manifest.h"
#include "train/dist/group.h"
#include "train/optim/optimizer.h"

namespace prefopt {

/// The newest checkpoint that is not damaged. The ranks share the reading. Warns of each newer one, and
/// refuses a directory that has only damaged ones.
std::optional<Checkpoint> find_checkpoint(const CheckpointDirectory& directory, Group& group);

/// `config` with what it leaves open decided as the checkpoint's run decided it: always the size of a step,
/// the precision and the model's commit, and on the same ranks the sharding and the threads. MemoryPlan has
/// the rest.
Config with_choices_of(const Checkpoint& checkpoint, Config config, int ranks, bool on_gpu);

/// Reads this rank's slices of the master weights and the moments, however many ranks wrote them. The others'
/// slices are left to Reducer::all_gather_weights().
void restore_training(const Checkpoint& checkpoint, const Parameters& parameters, Optimizer& optimizer);

}  // namespace prefopt
