#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernels.h"

namespace prefopt::ops {

/// Each row's rotation: [rows, rotated values of a head / 2].
struct Angles {
  at::Tensor cos;
  at::Tensor sin;
};

/// In float32, as transformers computes them. `scale` multiplies both.
Angles rope_angles(const at::Tensor& positions, const at::Tensor& frequencies, double scale);

/// Rotates the first `heads` heads of each row of `qkv` in place. The angles may cover only the start of a
/// head; the two halves of what they cover are paired.
void rope(Kernels kernels, const at::Tensor& qkv, int64_t heads, int64_t head_width, const Angles& angles);
/// The same on a gradient: the transposed rotation.
void rope_backward(Kernels kernels, const at::Tensor& d_qkv, int64_t heads, int64_t head_width,
                   const Angles& angles);

}  // namespace prefopt::ops
