#include "ops/linear.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/ones.h>

#include <algorithm>

#include "base/stopwatch.h"
#include "ops/cpu/gemm.h"
#include "ops/dispatch.h"

namespace prefopt::ops {

void matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                 bool accumulate) {
  const int beta = accumulate ? 1 : 0;
  if (out.is_cpu() && a.scalar_type() == at::kBFloat16) {
    // A GPU's arithmetic: bf16 factors and float32 sums. Most CPUs' own bf16 GEMMs are also many times
    // slower.
    const at::Tensor sums = widen(out);
    matmul_into(kernels, sums, widen(a), widen(b), accumulate);
    out.copy_(sums);
  } else if (out.scalar_type() != a.scalar_type()) {
    at::Tensor sums = out;
    at::addmm_out(sums, sums, a, b, sums.scalar_type(), beta);
  } else if (kernels != Kernels::cpu || !cpu::onednn_gemm(out, a, b, accumulate)) {
    out.addmm_(a, b, beta);
  }
}

at::Tensor linear(Kernels kernels, const at::Tensor& x, const Projection& projection) {
  at::Tensor out = x.new_empty({x.size(0), projection.weight.value.size(0)});
  const bool biased = projection.bias.value.defined();
  if (biased) out.copy_(projection.bias.value);
  matmul_into(kernels, out, x, projection.weight.value.t(), biased);
  return out;
}

at::Tensor linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                           const Projection& projection) {
  matmul_into(kernels, projection.weight.gradient, d_out.t(), x, true);
  if (projection.bias.value.defined()) projection.bias.gradient.add_(d_out.sum(0, false, wide_type(d_out)));
  at::Tensor d_x = x.new_empty(x.sizes());
  matmul_into(kernels, d_x, d_out, projection.weight.value, false);
  return d_x;
}

double measure_gemm_rate(const at::TensorOptions& options) {
  const bool on_cpu = options.device().is_cpu();
  const int64_t side = on_cpu ? 1024 : 8192;
  const at::Tensor factor = at::ones({side, side}, on_cpu ? options.dtype(at::kFloat) : options);
  const at::Tensor product = factor.clone();
  double best = 0;
  const Stopwatch total;
  for (int round = 0; round < 2 || total.seconds() < 0.1; ++round) {
    const Stopwatch one;
    matmul_into(on_cpu ? Kernels::cpu : Kernels::cuda, product, factor, factor, false);
    if (!on_cpu) gpu::synchronize();
    best = std::max(best, 2 * static_cast<double>(side * side * side) / one.seconds());
  }
  return best;
}

}  // namespace prefopt::ops
