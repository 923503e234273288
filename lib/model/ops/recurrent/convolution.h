#pragma once

#include "model/ops/recurrent/token_tree.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

/// The activation that follows a convolution.
enum class Activation : uint8_t { silu, none };

/// A causal depthwise convolution along the tree: a token's last tap reads itself, and the earlier
/// taps its ancestors. `x` is [tokens, channels], and may be some columns of a wider matrix. `weight` is
/// [channels, 1, taps], and `previous` is as in a TokenTree.
at::Tensor convolution(Kernels kernels, const at::Tensor& x, const at::Tensor& weight,
                       const at::Tensor& previous, Activation activation = Activation::silu);

/// Writes the gradient of `x` to `d_x`, which may be a column slice, and adds the weight's to its sink. A
/// token before a fork gets the sum over all its branches.
void convolution_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x, const Weight& weight,
                          const TokenTree& tree, const at::Tensor& d_x,
                          Activation activation = Activation::silu);

}  // namespace prefopt::ops
