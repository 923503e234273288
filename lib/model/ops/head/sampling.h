#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "model/ops/kernel_records.h"
#include "model/ops/kernels.h"

namespace prefopt::ops {

/// Picks a token for each draw from its row of `logits`, which is [texts, vocabulary]. The token is the one
/// at which the probabilities, summed in the order of the ids, pass the draw's random number. So a seed means
/// the same on every device.
///
/// A `temperature` of 0 takes the likeliest token. A `top_p` below 1 keeps only the likeliest tokens that
/// have so much probability, after the temperature. With the CUDA kernel, the host receives only the results.
std::vector<PickedToken> pick_tokens(Kernels kernels, const at::Tensor& logits,
                                     const std::vector<Draw>& draws, double temperature, double top_p);

}  // namespace prefopt::ops
