#pragma once

#include <string>

#include "hub/model_source.h"
#include "params/parameters.h"
#include "weights/safetensors.h"

namespace prefopt {

inline constexpr int64_t kShardBytes = 5'000'000'000;

/// Fills every parameter from `model.safetensors`, or from the shards that its index names, after checking
/// that the files and the layout have the same tensors. Returns the type that most of the weights are stored
/// in.
StoredType load_weights(const ModelSource& source, const Parameters& parameters);

/// Writes `model.safetensors`, or shards with an index for a model above `shard_bytes`.
void save_weights(const Parameters& parameters, const StoredType& type, const fs::path& folder,
                  int64_t shard_bytes = kShardBytes);

}  // namespace prefopt
