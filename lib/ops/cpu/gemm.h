#pragma once

#include <ATen/core/Tensor.h>

namespace prefopt::ops::cpu {

/// `out = a @ b`, or `out += a @ b`, through oneDNN. LibTorch calls MKL, which leaves AMD's vector units
/// partly idle; oneDNN picks its code by instruction set. Returns false, having done nothing, in a build
/// without it.
bool onednn_gemm(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate);

}  // namespace prefopt::ops::cpu
