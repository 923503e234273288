#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernels.h"

namespace prefopt::ops {

/// Each row's rotation: [rows, head_dim / 2].
struct Angles {
  at::Tensor cos;
  at::Tensor sin;
};

/// In float32, as transformers computes them.
Angles rope_angles(const at::Tensor& positions, const at::Tensor& frequencies);

/// Rotates the first `heads` heads of each row of `qkv` in place, pairing each head's two halves.
void rope(Kernels kernels, const at::Tensor& qkv, int64_t heads, const Angles& angles);
/// The same on a gradient: the inverse rotation.
void rope_backward(Kernels kernels, const at::Tensor& d_qkv, int64_t heads, const Angles& angles);

}  // namespace prefopt::ops
