#pragma once

#include <ATen/core/Tensor.h>

#include <string>

namespace prefopt::ops::cpu {

/// Loads oneDNN now, and warns if it cannot. Otherwise the first GEMM does, when the log may be withheld.
void load_onednn();

/// Computes `out = scale * a @ b`, or `out += scale * a @ b`, with oneDNN. `out` is float32, and the factors
/// may be bf16. Without oneDNN it does nothing and returns false. LibTorch calls MKL, which is slower on AMD
/// processors (`scripts/benchmark gemm`). The two round differently, so a run never picks by timing.
bool onednn_gemm(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate,
                 float scale);
/// Whether oneDNN has bf16 instructions on this CPU. Without them, bf16 is far slower than float32.
bool has_native_bf16();
/// oneDNN's version and the instruction set that it has picked. Empty in a build without oneDNN.
std::string describe_onednn();

}  // namespace prefopt::ops::cpu
