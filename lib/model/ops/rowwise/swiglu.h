#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"
#include "model/ops/rowwise/gate.h"

namespace prefopt::ops {

/// Computes `activation(gate) * up`, [tokens, width], from `gate_up`, which is [tokens, 2 * width].
at::Tensor swiglu(Kernels kernels, const at::Tensor& gate_up, Gate form = {});

/// Overwrites `gate_up` with its gradient.
void swiglu_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& gate_up, Gate form = {});

/// Like swiglu(), but multiplies each row by its entry of `scales`, which is [rows] in float32 at least.
at::Tensor scaled_swiglu(Kernels kernels, const at::Tensor& gate_up, const at::Tensor& scales, Gate form);
/// Returns the gradient of `scales`, and may overwrite `d_out` too.
at::Tensor scaled_swiglu_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& gate_up,
                                  const at::Tensor& scales, Gate form);

}  // namespace prefopt::ops
