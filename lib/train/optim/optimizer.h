#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "config/config.h"
#include "model/ops/kernels.h"
#include "model/ops/update/adamw_step.h"
#include "model/params/parameters.h"
#include "train/optim/offloader.h"

namespace prefopt {

/// AdamW, 8-bit AdamW or plain SGD over this rank's slices of the flat buffers, with clipping by the global
/// norm.
class Optimizer {
 public:
  Optimizer(const TrainingConfig& training, const Parameters& parameters, ops::Kernels kernels,
            bool is_private = false);

  /// The bytes of the state of so many elements: the moments, and the master weights if the arithmetic reads
  /// a copy.
  static int64_t state_bytes(OptimizerKind optimizer, at::ScalarType arithmetic, int64_t elements);

  /// The global norm that gradients are clipped to; 0 if clipping is off.
  [[nodiscard]] double clip_norm() const { return clip_norm_; }
  /// The L2 norm of this rank's slices of the gradient, as a scalar on the device.
  [[nodiscard]] at::Tensor gradient_norm() const;

  /// Updates the weights and zeroes the gradient. `gradient_norm` is the global norm, and must be finite.
  void step(double learning_rate, double gradient_norm);
  /// Zeroes the gradient, and leaves the weights and the state as if the step had never been.
  void skip() { parameters_.gradients().zero_(); }

  /// This rank's shard of each array of moments_of().
  [[nodiscard]] std::span<const StateBuffer> moments() const {
    return std::span(state_).first(moment_count_);
  }
  /// Restores the count of updates on a resume. The caller also fills moments().
  void set_updates(int64_t updates) { updates_ = updates; }

 private:
  /// Updates `size` elements from `begin` on in this rank's shard. `state` has that range of `state_`, on the
  /// device.
  void update(int64_t begin, int64_t size, std::span<const StateBuffer> state, ops::AdamWStep step,
              double learning_rate) const;

  /// A slice of this rank's shard, and whether weight decay applies to it.
  struct Run {
    Slice slice;
    bool decays;
  };

  TrainingConfig training_;
  const Parameters& parameters_;
  ops::Kernels kernels_;
  double clip_norm_;
  std::vector<Run> runs_;
  std::vector<StateBuffer>
      state_;  ///< the moments, and then the master weights if the arithmetic reads a copy
  size_t moment_count_;
  std::optional<Offloader> offloader_;
  int64_t updates_ = 0;
};

}  // namespace prefopt
