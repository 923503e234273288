#pragma once

#include <optional>

#include "ops/backend.h"
#include "train/inputs.h"

namespace prefopt {

/// The weights of the model that is tuned: all trained, or frozen under an adapter.
struct Policy {
  /// Loads or draws them, but leaves a whole model that a checkpoint `will_restore`.
  Policy(const Config& config, const Inputs& inputs, const InputWeights& files, const ops::Backend& backend,
         Sharing sharing = {}, bool will_restore = false);

  [[nodiscard]] const Parameters& trained() const { return adapter ? adapter->parameters : base; }

  [[nodiscard]] Parameters& trained() { return adapter ? adapter->parameters : base; }

  Parameters base;
  std::optional<Adapter> adapter;
  StoredType saved_type = kFloat32;
};

}  // namespace prefopt
