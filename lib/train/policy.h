#pragma once

#include <optional>

#include "ops/backend.h"
#include "train/inputs.h"

namespace prefopt {

/// The weights of the model that is tuned: all trained, or frozen under an adapter.
struct Policy {
  /// Loads or draws them, but leaves a whole model that a checkpoint `will_restore`. It calls `pause` between
  /// tensors.
  Policy(const Config& config, const Inputs& inputs, const InputWeights& files, const ops::Backend& backend,
         Sharing sharing = {}, bool will_restore = false, const std::function<void()>& pause = {});

  [[nodiscard]] const Parameters& trained() const { return adapter ? adapter->parameters : base; }

  [[nodiscard]] Parameters& trained() { return adapter ? adapter->parameters : base; }

  Parameters base;
  std::optional<Adapter> adapter;
  double load_seconds = 0;  ///< of `base`
};

}  // namespace prefopt
