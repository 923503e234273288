#include "ops/rms_norm.h"

#include <ATen/TensorOperators.h>

#include "base/arithmetic.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

at::Tensor inverse_rms(const at::Tensor& x, double epsilon) {
  return (x.square().mean(-1, true) + epsilon).rsqrt();
}

Normed plain_rms_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& weight, double epsilon,
                     float offset) {
  const at::Tensor sum = branch.defined() ? x + branch : x;
  const at::Tensor wide = widen(sum);
  return {sum, (wide * inverse_rms(wide, epsilon) * (widen(weight) + offset)).to(x.scalar_type())};
}

at::Tensor plain_rms_norm_backward(const at::Tensor& d_normed, const at::Tensor& d_residual, const at::Tensor& sum,
                          const Weight& weight, double epsilon, float offset) {
  const at::Tensor scale = inverse_rms(widen(sum), epsilon);
  const at::Tensor unit = sum * scale;
  const at::Tensor d_unit = widen(d_normed) * (widen(weight.value) + offset);
  if (weight.gradient.defined()) weight.gradient.add_((d_normed * unit).sum(0));
  const at::Tensor d_sum = (d_unit - unit * (d_unit * unit).mean(-1, true)) * scale;
  return (d_residual.defined() ? d_sum + d_residual : d_sum).to(sum.scalar_type());
}

Normed empty_normed(const at::Tensor& x, const at::Tensor& branch) {
  return {branch.defined() ? x.new_empty(x.sizes()) : x, x.new_empty(x.sizes())};
}

Normed cpu_rms_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& weight, double epsilon,
                   float offset) {
  Normed result = empty_normed(x, branch);
  const int64_t width = x.size(1);
  const cpu::Rows inputs(x), branches(branch), weights(weight), sums(result.sum), outputs(result.normed);
  cpu::for_each(x.size(0), width, [&](int64_t row) {
    cpu::add_rms_norm(inputs[row], branches[row], weights[0], width, static_cast<float>(epsilon), offset,
                      sums[row], outputs[row]);
  });
  return result;
}

at::Tensor cpu_rms_norm_backward(const at::Tensor& d_normed, const at::Tensor& d_residual, const at::Tensor& sum,
                        const Weight& weight, double epsilon, float offset) {
  // The weight's gradient is summed in fixed blocks of rows, so that it does not depend on the thread count.
  constexpr int64_t kBlock = 32;
  const int64_t rows = sum.size(0);
  const int64_t width = sum.size(1);
  at::Tensor d_sum = sum.new_empty(sum.sizes());
  const at::Tensor partial = sum.new_zeros({divide_up(rows, kBlock), width});
  const cpu::Rows upstream(d_normed), residuals(d_residual), sums(sum), weights(weight.value), outputs(d_sum),
      partials(partial);
  cpu::for_each(partial.size(0), kBlock * width, [&](int64_t block) {
    for (int64_t row = block * kBlock; row < std::min(rows, (block + 1) * kBlock); ++row) {
      cpu::add_rms_norm_backward(upstream[row], residuals[row], sums[row], weights[0], width,
                                 static_cast<float>(epsilon), offset, outputs[row], partials[block]);
    }
  });
  if (weight.gradient.defined()) weight.gradient.add_(partial.sum(0));
  return d_sum;
}

Normed cuda_rms_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& weight, double epsilon,
                    float offset) {
  Normed result = empty_normed(x, branch);
  cuda::add_rms_norm(context_of(x), raw(x), raw(branch), raw(weight), x.size(0), x.size(1),
                     static_cast<float>(epsilon), offset, raw(result.sum), raw(result.normed));
  return result;
}

at::Tensor cuda_rms_norm_backward(const at::Tensor& d_normed, const at::Tensor& d_residual, const at::Tensor& sum,
                         const Weight& weight, double epsilon, float offset) {
  at::Tensor d_sum = sum.new_empty(sum.sizes());
  const at::Tensor partials = sum.new_empty({cuda::rms_norm_partials(sum.size(0)), sum.size(1)}, at::kFloat);
  cuda::add_rms_norm_backward(context_of(sum), raw(d_normed), raw(d_residual), raw(sum), raw(weight.value),
                              sum.size(0), sum.size(1), static_cast<float>(epsilon), offset, raw(d_sum),
                              raw<float>(partials));
  if (weight.gradient.defined()) weight.gradient.add_(partials.sum(0));
  return d_sum;
}

}  // namespace

Normed add_rms_norm(Kernels kernels, const at::Tensor& x, const at::Tensor& branch, const at::Tensor& weight,
                    double epsilon, float offset) {
  const TimedOp timed("RMSNorm");
  return choose(kernels, x, plain_rms_norm, cpu_rms_norm, cuda_rms_norm)(x, branch, weight, epsilon, offset);
}

at::Tensor add_rms_norm_backward(Kernels kernels, const at::Tensor& d_normed, const at::Tensor& d_residual,
                                 const at::Tensor& sum, const Weight& weight, double epsilon, float offset) {
  const TimedOp timed("RMSNorm");
  return choose(kernels, sum, plain_rms_norm_backward, cpu_rms_norm_backward, cuda_rms_norm_backward)(d_normed, d_residual, sum, weight,
                                                                           epsilon, offset);
}

}  // namespace prefopt::ops
