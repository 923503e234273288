#pragma once

#include <ATen/core/Tensor.h>

#include "config/config.h"
#include "model/ops/kernels.h"
#include "model/params/parameters.h"

namespace prefopt {

/// AdamW or plain SGD over this rank's slices of the flat buffers, with clipping by the global norm.
class Optimizer {
 public:
  Optimizer(const TrainingConfig& training, const Parameters& parameters, ops::Kernels kernels,
            bool is_private = false);

  /// The bytes that a rank needs for the weights, their copy, their gradients and the optimizer's state.
  static int64_t state_bytes(const TrainingConfig& training, at::ScalarType arithmetic,
                             const Partition& partition);

  /// The global norm that gradients are clipped to; 0 if clipping is off.
  [[nodiscard]] double clip_norm() const { return clip_norm_; }
  /// The L2 norm of this rank's slices of the gradient, as a scalar on the device.
  [[nodiscard]] at::Tensor gradient_norm() const;

  /// Updates the weights and zeroes the gradient. `gradient_norm` is the global norm, and must be finite.
  void step(double learning_rate, double gradient_norm);
  /// Zeroes the gradient, and leaves the weights and the state as if the step had never been.
  void skip() { parameters_.gradients().zero_(); }

  /// This rank's shard of each of AdamW's moments, under the name that PyTorch gives it. Empty for SGD.
  [[nodiscard]] std::vector<std::pair<std::string, at::Tensor>> moments() const;
  /// Restores the count of updates on a resume. The caller also fills moments().
  void set_updates(int64_t updates) { updates_ = updates; }

 private:
  TrainingConfig training_;
  const Parameters& parameters_;
  ops::Kernels kernels_;
  double clip_norm_;
  at::Tensor first_moments_;  ///< undefined for SGD
  at::Tensor second_moments_;
  int64_t updates_ = 0;
};

}  // namespace prefopt
