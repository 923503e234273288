#pragma once

#include <cstdint>

#include "config/config.h"
#include "data/batch/collator.h"
#include "model/ops/backend.h"
#include "run/inputs/inputs.h"
#include "run/plan/memory_plan.h"
#include "train/dist/launch.h"
#include "train/objective/objective.h"

namespace prefopt {

/// The settings that the config leaves open, decided in the same way on every rank.
struct RunSettings {
  /// Plans the memory, and refuses a run that does not fit. `earlier` holds the choices() of the resumed
  /// checkpoint, or is null. `loaded_bytes` of its weights are in memory already. It is a collective.
  RunSettings(const Config& config, Inputs& inputs, const ops::Backend& its_backend,
              const Objective& objective, Group& group, const Neighbours& neighbours,
              const RunChoices* earlier, int64_t loaded_bytes = 0);

  /// The value of each `auto` setting, as the summary and the checkpoints store it.
  [[nodiscard]] RunChoices choices() const;

  ops::Backend backend;
  int threads;
  MemoryPlan memory;
  Collator collator;
  ShardSpec sharding;
};

/// The hardware of one of `ranks` ranks, of which `local_ranks` run on this machine.
Hardware hardware_of(const ops::Backend& backend, int ranks, int local_ranks, int64_t loaded_bytes = 0);

Collator make_collator(const Config& config, const ModelSpec& spec, const BatchSize& batch,
                       const Objective& objective);

/// The number of steps that a run's config asks for.
int64_t count_steps(const Config& config, const Dataset& data, int64_t step_size);

}  // namespace prefopt
