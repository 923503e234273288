#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>

#include "config/config.h"
#include "data/dataset.h"
#include "data/stream.h"
#include "model/spec.h"

namespace prefopt {

int64_t count_steps(const TrainingConfig& training, int64_t steps_per_epoch);

/// How many layers keep only their input. For `auto`, the fewest with which the longest micro-batch's
/// activations take at most half of the memory that `state`, the bytes of the weights and the optimizer,
/// leaves. Refuses a model that leaves none.
int64_t count_recomputed_layers(const TrainingConfig& training, const ModelSpec& spec, const Dataset& data,
                                const Collator& collator, at::ScalarType arithmetic, int64_t state,
                                int64_t memory_bytes);

}  // namespace prefopt
