#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"
#include "model/ops/update/adamw_step.h"

namespace prefopt::ops {

/// The L2 norm of a flat buffer, as a float64 scalar on its device. Not finite if any element is not.
at::Tensor gradient_norm(Kernels kernels, const at::Tensor& gradient);

/// One range of the flat buffers.
struct AdamWState {
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor first;  ///< float32, or the uint8 codes of dynamic_map.h
  at::Tensor second;
  at::Tensor copy{};          ///< the weights in the compute type; undefined if that is float32
  at::Tensor first_absmax{};  ///< with codes, the scale of each kMomentBlock of them
  at::Tensor second_absmax{};
};

/// Clips, updates the moments, the weights and their copy, and zeroes the gradient.
///
/// 8-bit moments are decoded, used in float32, and rounded to the nearest code, as in bitsandbytes. But a
/// second moment above 0 never rounds to 0, since the next step could then divide by epsilon alone.
void adamw(Kernels kernels, const AdamWState& state, const AdamWStep& step);

/// The float32 values of an 8-bit moment.
at::Tensor decode_moment(const at::Tensor& codes, const at::Tensor& absmax, bool is_signed);

}  // namespace prefopt::ops
