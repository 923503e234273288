#pragma once

#include <ATen/core/Tensor.h>

#include "ops/gate.h"
#include "ops/kernels.h"

namespace prefopt::ops {

/// `activation(gate) * up`, [tokens, width], from the two side by side, [tokens, 2 * width].
at::Tensor swiglu(Kernels kernels, const at::Tensor& gate_up, Gate form = {});

/// Overwrites `gate_up` with its gradient.
void swiglu_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& gate_up, Gate form = {});

}  // namespace prefopt::ops
