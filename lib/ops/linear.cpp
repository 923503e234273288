#include "ops/linear.h"

#include <ATen/ops/ones.h>

#include <algorithm>

#include "base/stopwatch.h"
#include "ops/cpu/gemm.h"

namespace prefopt::ops {

void matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                 bool accumulate) {
  if (kernels == Kernels::fused && cpu::onednn_gemm(out, a, b, accumulate)) return;
  out.addmm_(a, b, accumulate ? 1 : 0);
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
  if (projection.bias.value.defined()) projection.bias.gradient.add_(d_out.sum(0));
  at::Tensor d_x = x.new_empty(x.sizes());
  matmul_into(kernels, d_x, d_out, projection.weight.value, false);
  return d_x;
}

double measure_gemm_rate() {
  constexpr int64_t kSide = 1024;
  const at::Tensor factor = at::ones({kSide, kSide});
  const at::Tensor product = at::ones({kSide, kSide});
  double best = 0;
  const Stopwatch total;
  for (int round = 0; round < 2 || total.seconds() < 0.1; ++round) {
    const Stopwatch one;
    matmul_into(Kernels::fused, product, factor, factor, false);
    best = std::max(best, 2.0 * kSide * kSide * kSide / one.seconds());
  }
  return best;
}

}  // namespace prefopt::ops
