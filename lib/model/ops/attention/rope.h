#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"

namespace prefopt::ops {

/// Each token's rotation: [tokens, rotated values of a head / 2].
struct Angles {
  at::Tensor cos;
  at::Tensor sin;
};

/// The cos and sin of each position, times `scale`. They are computed in float32, as in transformers.
Angles rope_angles(const at::Tensor& positions, const at::Tensor& frequencies, double scale);

/// Rotates the first `heads` heads of each token of `qkv` in place. The angles may cover only the start of a
/// head; the two halves of what they cover are paired.
void rope(Kernels kernels, const at::Tensor& qkv, int64_t heads, int64_t head_width, const Angles& angles);
/// The backward of rope(): applies the transposed rotation to `d_qkv` in place.
void rope_backward(Kernels kernels, const at::Tensor& d_qkv, int64_t heads, int64_t head_width,
                   const Angles& angles);

}  // namespace prefopt::ops
