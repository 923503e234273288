#pragma once

#include <cstdint>

#include "config/config.h"
#include "data/stream.h"
#include "dist/launch.h"
#include "objective/objective.h"
#include "ops/backend.h"
#include "train/inputs.h"
#include "train/memory/memory_plan.h"

namespace prefopt {

/// How a run will use its machines: what the config leaves open, decided alike on every rank.
struct RunPlan {
  /// A collective. `earlier` holds the choices() of the checkpoint that is resumed, if any. Refuses a run
  /// that does not fit.
  RunPlan(const Config& config, Inputs& inputs, const ops::Backend& its_backend, const Objective& objective,
          Group& group, const Neighbours& neighbours, const Json& earlier);

  [[nodiscard]] Json choices() const;

  ops::Backend backend;
  int threads;
  std::string padding;
  MemoryPlan memory;
  Collator collator;
  Sharing sharing;
};

/// This machine, as one of `ranks` has it where `local_ranks` run on it.
Hardware hardware_of(const ops::Backend& backend, int ranks, int local_ranks);

Collator make_collator(const Config& config, const ModelSpec& spec, const BatchSize& batch,
                       const Objective& objective);

/// Of a run that is not private.
int64_t count_steps(const TrainingConfig& training, const Dataset& data, int64_t step_size);

}  // namespace prefopt
