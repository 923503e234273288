#pragma once

#include "config/config.h"
#include "run/checkpoint/directory.h"
#include "saved/manifest.h"
#include "train/dist/group.h"
#include "train/optim/optimizer.h"

namespace prefopt {

/// Finds the newest intact checkpoint, with the reading split over the ranks. Warns of each damaged one that
/// it skips, and refuses a directory that has only damaged ones.
std::optional<Checkpoint> find_checkpoint(const CheckpointDirectory& directory, Group& group);

/// Fills the open settings of `config` from the checkpoint: the effective batch size, the precision and the
/// model's commit. On the same ranks and device, it also fills the sharding and the threads. MemoryPlan
/// restores the other choices.
Config with_choices_of(const Checkpoint& checkpoint, Config config, int ranks, bool on_gpu);

/// Reads this rank's slices of the master weights and the moments, however many ranks wrote them.
/// Reducer::all_gather_weights() fetches the other ranks' slices.
void restore_training(const Checkpoint& checkpoint, const Parameters& parameters, Optimizer& optimizer);

}  // namespace prefopt
