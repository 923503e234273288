#include "model/ops/update/clipping.h"

#include <ATen/ops/where.h>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"
#include "model/ops/update/adamw.h"

namespace prefopt::ops {
namespace {

// Each version takes the clipping factor as a scalar on the device. A factor of 0 leaves the unit out.

void plain_add(const at::Tensor& sum, const at::Tensor& unit, const at::Tensor& factor) {
  for (int64_t begin = 0; begin < sum.numel(); begin += kPlainPiece) {
    const auto piece = [&](const at::Tensor& flat) { return flat.slice(0, begin, begin + kPlainPiece); };
    piece(sum).add_(at::where(factor.gt(0), piece(unit).mul(factor), 0));
  }
  unit.zero_();
}

void cpu_add(const at::Tensor& sum, const at::Tensor& unit, const at::Tensor& factor) {
  const auto scale = factor.item<float>();
  cpu::for_blocks(sum.numel(),
                  [sums = raw<float>(sum), units = raw<float>(unit), scale](int64_t at, int64_t size) {
                    cpu::add_and_zero(sums + at, units + at, size, scale);
                  });
}

void cuda_add(const at::Tensor& sum, const at::Tensor& unit, const at::Tensor& factor) {
  cuda::add_and_zero(gpu::current_stream(), raw<float>(sum), raw<float>(unit), sum.numel(),
                     raw<float>(factor));
}

}  // namespace

void clip_and_add(Kernels kernels, const at::Tensor& sum, const at::Tensor& unit, double clip_norm,
                  double weight) {
  const TimedOp timed("clipping");
  const at::Tensor norm = gradient_norm(kernels, unit);
  const at::Tensor factor = norm.mul(kNormMargin).clamp_min(clip_norm).reciprocal().mul(clip_norm * weight);
  choose(kernels, sum, plain_add, cpu_add, cuda_add)(
      sum, unit, at::where(norm.isfinite(), factor, 0).to(sum.scalar_type()));
}

}  // namespace prefopt::ops
