#pragma once

#include "model/device/transfer.h"
#include "model/ops/recurrent/convolution.h"
#include "model/ops/recurrent/delta_rule.h"

namespace prefopt::ops {

/// The recurrent ops on the new tokens of several texts, whose states are rows of a cache. It is made once
/// for a decoding pass, and serves every layer.
class CachedRecurrence {
 public:
  /// `texts` covers the pass's tokens in order, and names the rows that each text's states come from and go
  /// to. The lists that the device needs go into `lists`.
  CachedRecurrence(Kernels kernels, std::vector<DeltaSegment> texts, int64_t taps, Upload& lists);

  /// Runs ops::convolution(). `recent` is [rows, taps - 1, channels], with each text's last inputs.
  [[nodiscard]] at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight,
                                       const at::Tensor& recent,
                                       Activation activation = Activation::silu) const;
  /// Runs ops::delta_rule(). `states` is [rows, delta_state_size()].
  [[nodiscard]] at::Tensor delta_rule(const DeltaInputs& in, const DeltaHeads& heads,
                                      const at::Tensor& states) const {
    return continue_delta_rule(kernels_, in, heads, texts_, segments_, states);
  }

 private:
  Kernels kernels_;
  std::vector<DeltaSegment> texts_;
  at::Tensor segments_;
  at::Tensor sources_;
  at::Tensor targets_;
  // One convolution runs on all texts' recent inputs and then the new ones. The next two lists index those.
  at::Tensor previous_;
  at::Tensor latest_;  ///< the inputs that are the recent ones after the pass
};

}  // namespace prefopt::ops
