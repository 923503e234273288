#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernels.h"

namespace prefopt::ops {

/// `silu(gate) * up`, [rows, width], from the two side by side, [rows, 2 * width].
at::Tensor swiglu(Kernels kernels, const at::Tensor& gate_up);

/// Overwrites `gate_up` with its gradient.
void swiglu_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& gate_up);

}  // namespace prefopt::ops
