#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"
#include "model/ops/linear/dropout_mask.h"

namespace prefopt::ops {

/// Applies dropout to `x`, [tokens, width], with a mask from each token's key. It is its own backward.
at::Tensor dropout(Kernels kernels, const at::Tensor& x, const at::Tensor& dropout_keys, DropoutMask mask);

}  // namespace prefopt::ops
