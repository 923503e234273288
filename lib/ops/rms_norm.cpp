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

at::Tensor plain_rms_norm_backward(const at::Tensor& d_normed, const at::Tensor& d_residual,
                                   const at::Tensor& sum, const Weight& weight, double epsilon,
                                   float offset) {
  const at::Tensor scale = inverse_rms(widen(sum), epsilon);
  const at::Tensor unit = sum * scale;
  const at::Tensor d_unit = widen(d_normed) * (widen(weight.value) + offset);
  if (weight.gradient.defined()) weight.gradient.add_((d_normed * unit).sum(0));
  const at::Tensor d_sum = (d_unit - unit * (d_unit * unit).mean(-1, true)) * scale;
  return (d_residual.defined() ? d_sum + d_residual : d_sum).to(sum.scalar_type());
}

/// A copy of `values` with a row for each head.
at::Tensor head_rows(const at::Tensor& values, int64_t width) {
  return values.clone(at::MemoryFormat::Contiguous).view({-1, width});
}

at::Tensor plain_head_norm(const at::Tensor& values, const at::Tensor& weight, double epsilon, float offset) {
  at::Tensor input = head_rows(values, weight.size(0));
  values.copy_(plain_rms_norm(input, {}, weight, epsilon, offset).normed.view_as(values));
  return input;
}

void plain_head_norm_backward(const at::Tensor& gradient, const at::Tensor& input, const Weight& weight,
                              double epsilon, float offset) {
  gradient.copy_(
      plain_rms_norm_backward(head_rows(gradient, input.size(1)), {}, input, weight, epsilon, offset)
          .view_as(gradient));
}

at::Tensor empty_head_rows(const at::Tensor& values, int64_t width) {
  return values.new_empty({values.numel() / width, width});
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

/// Calls `body` with each row of `input`, and the floats that its term of the weight's gradient is added to.
/// The gradient is summed in fixed blocks of rows, so that it does not depend on the thread count.
template <class Body>
void for_rows_backward(const at::Tensor& input, const Weight& weight, const Body& body) {
  constexpr int64_t kBlock = 32;
  const int64_t rows = input.size(0);
  const at::Tensor partial = input.new_zeros({divide_up(rows, kBlock), input.size(1)});
  const cpu::Rows partials(partial);
  cpu::for_each(partial.size(0), kBlock * input.size(1), [&](int64_t block) {
    for (int64_t row = block * kBlock; row < std::min(rows, (block + 1) * kBlock); ++row)
      body(row, partials[block]);
  });
  if (weight.gradient.defined()) weight.gradient.add_(partial.sum(0));
}

at::Tensor cpu_rms_norm_backward(const at::Tensor& d_normed, const at::Tensor& d_residual,
                                 const at::Tensor& sum, const Weight& weight, double epsilon, float offset) {
  at::Tensor d_sum = sum.new_empty(sum.sizes());
  const int64_t width = sum.size(1);
  const cpu::Rows upstream(d_normed), residuals(d_residual), sums(sum), weights(weight.value), outputs(d_sum);
  for_rows_backward(sum, weight, [&](int64_t row, float* d_weight) {
    cpu::add_rms_norm_backward(upstream[row], residuals[row], sums[row], weights[0], width,
                               static_cast<float>(epsilon), offset, outputs[row], d_weight);
  });
  return d_sum;
}

at::Tensor cpu_head_norm(const at::Tensor& values, const at::Tensor& weight, double epsilon, float offset) {
  const int64_t width = weight.size(0);
  const int64_t heads = values.size(1) / width;
  at::Tensor input = empty_head_rows(values, width);
  const cpu::Rows tokens(values), inputs(input), weights(weight);
  cpu::for_each(input.size(0), width, [&](int64_t row) {
    float* head = tokens[row / heads] + row % heads * width;
    std::copy_n(head, width, inputs[row]);
    cpu::add_rms_norm(inputs[row], nullptr, weights[0], width, static_cast<float>(epsilon), offset, nullptr,
                      head);
  });
  return input;
}

void cpu_head_norm_backward(const at::Tensor& gradient, const at::Tensor& input, const Weight& weight,
                            double epsilon, float offset) {
  const int64_t width = input.size(1);
  const int64_t heads = gradient.size(1) / width;
  const cpu::Rows tokens(gradient), inputs(input), weights(weight.value);
  for_rows_backward(input, weight, [&](int64_t row, float* d_weight) {
    float* head = tokens[row / heads] + row % heads * width;
    cpu::add_rms_norm_backward(head, nullptr, inputs[row], weights[0], width, static_cast<float>(epsilon),
                               offset, head, d_weight);
  });
}

at::Tensor empty_partials(const at::Tensor& input) {
  return input.new_empty({cuda::rms_norm_partials(input.size(0), input.size(1)), input.size(1)}, at::kFloat);
}

Normed cuda_rms_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& weight, double epsilon,
                     float offset) {
  Normed result = empty_normed(x, branch);
  cuda::add_rms_norm(context_of(x), raw(x), raw(branch), raw(weight), x.size(0), x.size(1),
                     static_cast<float>(epsilon), offset, raw(result.sum), raw(result.normed));
  return result;
}

at::Tensor cuda_rms_norm_backward(const at::Tensor& d_normed, const at::Tensor& d_residual,
                                  const at::Tensor& sum, const Weight& weight, double epsilon, float offset) {
  at::Tensor d_sum = sum.new_empty(sum.sizes());
  const at::Tensor partials = empty_partials(sum);
  cuda::add_rms_norm_backward(context_of(sum), raw(d_normed), raw(d_residual), raw(sum), raw(weight.value),
                              sum.size(0), sum.size(1), static_cast<float>(epsilon), offset, raw(d_sum),
                              raw<float>(partials));
  if (weight.gradient.defined()) weight.gradient.add_(partials.sum(0));
  return d_sum;
}

cuda::HeadLayout head_layout(const at::Tensor& values, int64_t width) {
  return {values.size(0), values.stride(0), values.size(1) / width, width};
}

at::Tensor cuda_head_norm(const at::Tensor& values, const at::Tensor& weight, double epsilon, float offset) {
  at::Tensor input = empty_head_rows(values, weight.size(0));
  cuda::head_norm(context_of(values), raw_rows(values), head_layout(values, weight.size(0)), raw(weight),
                  static_cast<float>(epsilon), offset, raw(input));
  return input;
}

void cuda_head_norm_backward(const at::Tensor& gradient, const at::Tensor& input, const Weight& weight,
                             double epsilon, float offset) {
  const at::Tensor partials = empty_partials(input);
  cuda::head_norm_backward(context_of(input), raw_rows(gradient), head_layout(gradient, input.size(1)),
                           raw(input), raw(weight.value), static_cast<float>(epsilon), offset,
                           raw<float>(partials));
  if (weight.gradient.defined()) weight.gradient.add_(partials.sum(0));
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
  return choose(kernels, sum, plain_rms_norm_backward, cpu_rms_norm_backward, cuda_rms_norm_backward)(
      d_normed, d_residual, sum, weight, epsilon, offset);
}

at::Tensor head_norm(Kernels kernels, const at::Tensor& values, const at::Tensor& weight, double epsilon,
                     float offset) {
  const TimedOp timed("RMSNorm");
  return choose(kernels, values, plain_head_norm, cpu_head_norm, cuda_head_norm)(values, weight, epsilon,
                                                                                 offset);
}

void head_norm_backward(Kernels kernels, const at::Tensor& gradient, const at::Tensor& input,
                        const Weight& weight, double epsilon, float offset) {
  const TimedOp timed("RMSNorm");
  choose(kernels, input, plain_head_norm_backward, cpu_head_norm_backward, cuda_head_norm_backward)(
      gradient, input, weight, epsilon, offset);
}

}  // namespace prefopt::ops
