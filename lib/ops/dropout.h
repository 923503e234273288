#pragma once

#include <ATen/core/Tensor.h>

#include "ops/dropout_mask.h"
#include "ops/kernels.h"

namespace prefopt::ops {

/// `x`, [rows, width], through the mask that its rows' keys give. It is its own backward.
at::Tensor dropout(Kernels kernels, const at::Tensor& x, const at::Tensor& row_keys, DropoutMask mask);

}  // namespace prefopt::ops
