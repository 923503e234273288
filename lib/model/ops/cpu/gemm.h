#pragma once

#include <ATen/core/Tensor.h>

#include <string>

namespace prefopt::ops::cpu {

/// Loads oneDNN now, and warns if it cannot. Otherwise the first GEMM does, when the log may be withheld.
void load_onednn();

/// `out = scale * a @ b`, or `out += scale * a @ b`, through oneDNN. `out` is float32, and the factors may be
/// bf16. LibTorch calls MKL, which is the slower
/// of the two on AMD's processors (scripts/benchmark gemm). They round differently, so a run never chooses by
/// a timing of its own. Returns false, having done nothing, in a build without oneDNN.
bool onednn_gemm(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate,
                 float scale);
/// Whether oneDNN multiplies bf16 with instructions made for it. Without them it is far slower than in
/// float32.
bool has_native_bf16();
/// oneDNN's version and the instruction set that it has picked. Empty in a build without oneDNN.
std::string describe_onednn();

}  // namespace prefopt::ops::cpu
