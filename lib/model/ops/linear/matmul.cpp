#include "model/ops/linear/matmul.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/randn.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "base/stopwatch.h"
#include "model/ops/cpu/gemm.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"
#include "model/ops/dispatch.h"

namespace prefopt::ops {
namespace {

thread_local bool is_batch_invariant = false;

void multiply_by_dots(const at::Tensor& out, const at::Tensor& x, const at::Tensor& weight, bool accumulate,
                      double scale) {
  const bool is_transposed = weight.size(1) > 1 && weight.stride(1) != 1;
  const at::Tensor rows = is_transposed ? weight.t() : weight;
  const cpu::DotProducts work{
      raw_rows<float>(out), out.stride(0), raw_rows<float>(x), x.stride(0), raw_rows<float>(rows),
      rows.stride(0),       x.size(0),     weight.size(0),     x.size(1),   static_cast<float>(scale),
      accumulate,           is_transposed};
  // A part's first rows are not fetched ahead, so parts are long. Each thread still gets a few, to even out.
  const int64_t size =
      round_up(divide_up(work.outputs, int64_t{2} * at::get_num_threads()), cpu::kDotOutputs);
  const int64_t step = std::min(size, 128 * cpu::kDotOutputs), parts = divide_up(work.outputs, step);
  const auto multiply_part = [&](int64_t part) {
    cpu::dot_products(work, part * step, std::min((part + 1) * step, work.outputs));
  };
  // One token is memory-bound, so split statically. For several, schedule dynamically.
  constexpr int64_t kLeastDynamicWork = 1 << 20;
  if (work.tokens > 1 && work.outputs * x.numel() > kLeastDynamicWork) {
    cpu::for_each_dynamic(parts, multiply_part);
  } else {
    cpu::for_each(parts, step * x.numel(), multiply_part);
  }
}

/// oneDNN's bf16 GEMM gives float32. A bf16 result is computed in slabs of columns, which are rounded while
/// still in cache.
void multiply_native_bf16(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate,
                          float scale) {
  if (out.scalar_type() == at::kFloat) {
    cpu::onednn_gemm(out, a, b, accumulate, scale);
    return;
  }
  constexpr int64_t kSlabColumns = 2048;
  const int64_t step = round_up(divide_up(out.size(1), divide_up(out.size(1), kSlabColumns)), 64);
  for (int64_t first = 0; first < out.size(1); first += step) {
    const int64_t columns = std::min(step, out.size(1) - first), stride = out.stride(0);
    const at::Tensor sums = out.new_empty({out.size(0), columns}, at::kFloat);
    cpu::onednn_gemm(sums, a, b.narrow(1, first, columns), false, scale);
    const cpu::Rows rows(sums);
    auto* const rounded = static_cast<cpu::Bf16Bits*>(raw_rows(out)) + first;
    cpu::for_each(out.size(0), columns, [&](int64_t row) {
      cpu::round_to_bf16(rows[row], columns, accumulate, rounded + row * stride);
    });
  }
}

}  // namespace

BatchInvariance::BatchInvariance() : outer_(std::exchange(is_batch_invariant, true)) {
  gpu::forbid_split_k(true);
}
BatchInvariance::~BatchInvariance() { gpu::forbid_split_k(is_batch_invariant = outer_); }

std::function<void(int64_t)> BatchInvariance::inherited_by(std::function<void(int64_t)> task) {
  return [task = std::move(task), is_wanted = is_batch_invariant](int64_t index) {
    const bool own = std::exchange(is_batch_invariant, is_wanted);
    const auto restore = c10::make_scope_exit([own] { is_batch_invariant = own; });
    task(index);
  };
}

void matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                 bool accumulate, double scale) {
  const TimedOp timed("GEMM", 2 * static_cast<double>(out.numel() * a.size(1)));
  const int beta = accumulate ? 1 : 0;
  if (kernels == Kernels::cpu && a.scalar_type() == at::kBFloat16 && cpu::has_native_bf16()) {
    multiply_native_bf16(out, a, b, accumulate, static_cast<float>(scale));
  } else if (kernels != Kernels::cuda && out.is_cpu() && a.scalar_type() == at::kBFloat16) {
    // Compute as a GPU does, with bf16 factors and float32 sums.
    const at::Tensor sums =
        accumulate || out.scalar_type() == at::kFloat ? widen(out) : out.new_empty(out.sizes(), at::kFloat);
    matmul_into(kernels, sums, widen(a), widen(b), accumulate, scale);
    out.copy_(sums);
  } else if (out.scalar_type() != a.scalar_type()) {
    at::Tensor sums = out;
    at::addmm_out(sums, sums, a, b, sums.scalar_type(), beta, scale);
  } else if (is_batch_invariant && kernels == Kernels::cpu && a.scalar_type() == at::kFloat &&
             a.numel() > 0 && a.stride(1) == 1) {
    multiply_by_dots(out, a, b.t(), accumulate, scale);
  } else if (kernels != Kernels::cpu || !cpu::onednn_gemm(out, a, b, accumulate, static_cast<float>(scale))) {
    out.addmm_(a, b, beta, scale);
  }
}

void add_batched_products(const at::Tensor& sums, const at::Tensor& a, const at::Tensor& b) {
  const TimedOp timed("GEMM", 2 * static_cast<double>(sums.numel() * a.size(2)));
  if (a.scalar_type() == at::kFloat) {
    sums.baddbmm_(a, b);
  } else {
    at::Tensor out = sums;
    at::baddbmm_out(out, sums, a, b, at::kFloat);
  }
}

double measure_gemm_rate(const at::TensorOptions& options) {
  const bool on_cpu = options.device().is_cpu();
  const int64_t side = on_cpu ? 1024 : 8192;
  // On constant values a GPU draws less power, and so keeps a higher clock than training can.
  const at::Tensor factor =
      at::randn({side, side}, on_cpu && !cpu::has_native_bf16() ? options.dtype(at::kFloat) : options);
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
