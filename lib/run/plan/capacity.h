#pragma once

#include <optional>

#include "run/plan/workload.h"

namespace prefopt {

/// The highest `data.max_length` with which a run fits, within the model's context. 0 if none fits.
int64_t longest_row(Config config, Workload workload, const Hardware& hardware);

/// The fewest GPUs like those of `hardware` on which a run fits, with the same effective batch size.
std::optional<int> fewest_gpus(Config config, const Workload& workload, const Hardware& hardware);

/// The bytes of one checkpoint: the trained weights in float32, and any moments.
int64_t checkpoint_bytes(const TrainingConfig& training, int64_t trained_parameters);

/// The most bytes that a run's folder takes.
struct DiskBytes {
  DiskBytes(const Config& config, const ModelSpec& model, const std::optional<AdapterSpec>& adapter);

  int64_t result;       ///< the model or the adapter, and any best one
  int64_t checkpoints;  ///< those that are kept, and the one that is being written
  NLOHMANN_DEFINE_TYPE_INTRUSIVE_ONLY_SERIALIZE(DiskBytes, result, checkpoints)
};

}  // namespace prefopt
