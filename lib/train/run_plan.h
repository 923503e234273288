#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>

#include "config/config.h"
#include "data/dataset.h"
#include "data/stream.h"
#include "dist/launch.h"
#include "model/spec.h"
#include "objective/objective.h"
#include "ops/backend.h"
#include "train/inputs.h"

namespace prefopt {

/// How a run will use its machines: what the config leaves open, decided alike on every rank.
struct RunPlan {
  /// A collective. `earlier` holds the choices() of the checkpoint that is resumed, if any.
  RunPlan(const Config& config, const Inputs& inputs, const BatchSize& batch, const Objective& objective,
          Group& group, const Neighbours& neighbours, const Json& earlier);

  [[nodiscard]] Json choices() const;

  ops::Backend backend;
  int threads;
  std::string padding;
  Collator collator;
  int64_t memory_bytes;  ///< that the rank with the least may use
  Sharing sharing;
  int64_t recomputed_layers;
  int64_t unit_sinks = 0;  ///< in a private run, the units whose gradients one backward keeps apart
};

int64_t count_steps(const TrainingConfig& training, int64_t steps_per_epoch);

/// How many layers keep only their input. For `auto`, the fewest with which the longest micro-batch's
/// activations take at most half of the memory that `state`, the bytes of the weights and the optimizer,
/// leaves. Refuses a model that leaves none.
int64_t count_recomputed_layers(const TrainingConfig& training, const ModelSpec& spec, const Dataset& data,
                                const Collator& collator, at::ScalarType arithmetic, int64_t state,
                                int64_t memory_bytes);

}  // namespace prefopt
