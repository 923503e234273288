#include "ops/linear.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/ones.h>

#include <algorithm>

#include "base/stopwatch.h"
#include "ops/cpu/gemm.h"
#include "ops/dispatch.h"
#include "ops/dropout.h"

namespace prefopt::ops {
namespace {

at::Tensor product(Kernels kernels, const at::Tensor& a, const at::Tensor& b) {
  at::Tensor out = a.new_empty({a.size(0), b.size(1)});
  matmul_into(kernels, out, a, b, false);
  return out;
}

at::Tensor thinned(Kernels kernels, const at::Tensor& x, const LowRank& update, const at::Tensor& row_keys) {
  return update.dropout && row_keys.defined() ? dropout(kernels, x, row_keys, *update.dropout) : x;
}

at::Tensor bottleneck(Kernels kernels, const at::Tensor& input, const LowRank& update) {
  return product(kernels, input, update.down.value.t()).mul_(update.scale);
}

at::Tensor outputs_of(const at::Tensor& out, const LowRank& update) {
  return out.narrow(1, update.first_output, update.up.value.size(0));
}

void add_gradient(Kernels kernels, const Weight& weight, const at::Tensor& d_out, const at::Tensor& x,
                  std::span<const int64_t> unit_rows) {
  if (unit_rows.empty()) matmul_into(kernels, weight.gradient, d_out.t(), x, true);
  for (int64_t unit = 0, first = 0; const int64_t rows : unit_rows) {
    matmul_into(kernels, weight.gradient_of(unit++), d_out.narrow(0, first, rows).t(),
                x.narrow(0, first, rows), true);
    first += rows;
  }
}

}  // namespace

void matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                 bool accumulate) {
  const TimedOp timed("GEMM", 2 * static_cast<double>(out.numel() * a.size(1)));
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

at::Tensor linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                  const at::Tensor& row_keys) {
  at::Tensor out = x.new_empty({x.size(0), projection.weight.value.size(0)});
  const bool biased = projection.bias.value.defined();
  if (biased) out.copy_(projection.bias.value);
  matmul_into(kernels, out, x, projection.weight.value.t(), biased);
  for (const LowRank& update : projection.updates) {
    matmul_into(kernels, outputs_of(out, update),
                bottleneck(kernels, thinned(kernels, x, update, row_keys), update), update.up.value.t(),
                true);
  }
  return out;
}

at::Tensor linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                           const Projection& projection, const at::Tensor& row_keys,
                           std::span<const int64_t> unit_rows) {
  TORCH_CHECK(unit_rows.empty() || !projection.weight.gradient.defined(),
              "only LoRA keeps several units apart");
  if (projection.weight.gradient.defined())
    matmul_into(kernels, projection.weight.gradient, d_out.t(), x, true);
  if (projection.bias.gradient.defined())
    projection.bias.gradient.add_(d_out.sum(0, false, wide_type(d_out)));
  at::Tensor d_x = product(kernels, d_out, projection.weight.value);
  for (const LowRank& update : projection.updates) {
    const at::Tensor input = thinned(kernels, x, update, row_keys);
    const at::Tensor d_outputs = outputs_of(d_out, update);
    const at::Tensor d_bottleneck = product(kernels, d_outputs, update.up.value).mul_(update.scale);
    add_gradient(kernels, update.up, d_outputs, bottleneck(kernels, input, update), unit_rows);
    add_gradient(kernels, update.down, d_bottleneck, input, unit_rows);
    if (input.is_same(x)) {
      matmul_into(kernels, d_x, d_bottleneck, update.down.value, true);
    } else {
      d_x.add_(thinned(kernels, product(kernels, d_bottleneck, update.down.value), update, row_keys));
    }
  }
  return d_x;
}

double measure_gemm_rate(const at::TensorOptions& options) {
  const bool on_cpu = options.device().is_cpu();
  const int64_t side = on_cpu ? 1024 : 8192;
  const at::Tensor factor = at::ones({side, side}, on_cpu ? options.dtype(at::kFloat) : options);
  const at::Tensor result = factor.clone();
  double best = 0;
  const Stopwatch total;
  for (int round = 0; round < 2 || total.seconds() < 0.1; ++round) {
    const Stopwatch one;
    matmul_into(on_cpu ? Kernels::cpu : Kernels::cuda, result, factor, factor, false);
    if (!on_cpu) gpu::synchronize();
    best = std::max(best, 2 * static_cast<double>(side * side * side) / one.seconds());
  }
  return best;
}

}  // namespace prefopt::ops
