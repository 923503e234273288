#include "model/ops/rowwise/rms_norm.h"

#include <ATen/TensorOperators.h>

#include "base/arithmetic.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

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
  // The backward reads the stored sum, so in bf16 the norm must be that of the rounded sum too.
  if (branch.defined() && x.scalar_type() == at::kBFloat16)
    return cpu_rms_norm(x + branch, {}, weight, epsilon, offset);
  Normed result = empty_normed(x, branch);
  const int64_t width = x.size(1);
  const at::Tensor weights = widen(weight);
  const cpu::WideRows inputs(x), outputs(result.normed);
  const cpu::Rows branches(branch), sums(branch.defined() ? result.sum : at::Tensor()), factors(weights);
  cpu::for_each(x.size(0), width, [&](int64_t row) {
    const cpu::WideRow output = outputs.blank(row);
    cpu::add_rms_norm(inputs.read(row).data(), branches[row], factors[0], width, static_cast<float>(epsilon),
                      offset, sums[row], output.data());
    output.store();
  });
  return result;
}

/// The backward for each row of `input`. `d_normed` and `d_sum` may hold several such rows in one of theirs,
/// and may be the same. The weight's gradient is summed in fixed blocks of rows, so that it does not depend
/// on the thread count.
void cpu_rows_backward(const at::Tensor& d_normed, const at::Tensor& d_residual, const at::Tensor& input,
                       const Weight& weight, double epsilon, float offset, const at::Tensor& d_sum) {
  constexpr int64_t kBlock = 32;
  const int64_t rows = input.size(0), width = input.size(1);
  const at::Tensor partial = input.new_zeros({divide_up(rows, kBlock), width}, at::kFloat),
                   weights = widen(weight.value);
  const cpu::Rows partials(partial), factors(weights);
  const cpu::WideRows upstream(d_normed, width), residuals(d_residual), inputs(input), outputs(d_sum, width);
  cpu::for_each(partial.size(0), kBlock * width, [&](int64_t block) {
    for (int64_t row = block * kBlock; row < std::min(rows, (block + 1) * kBlock); ++row) {
      const cpu::WideRow output = outputs.blank(row);
      cpu::add_rms_norm_backward(upstream.read(row).data(), residuals.read(row).data(),
                                 inputs.read(row).data(), factors[0], width, static_cast<float>(epsilon),
                                 offset, output.data(), partials[block]);
      output.store();
    }
  });
  if (weight.gradient.defined()) weight.gradient.add_(partial.sum(0));
}

at::Tensor cpu_rms_norm_backward(const at::Tensor& d_normed, const at::Tensor& d_residual,
                                 const at::Tensor& sum, const Weight& weight, double epsilon, float offset) {
  at::Tensor d_sum = sum.new_empty(sum.sizes());
  cpu_rows_backward(d_normed, d_residual, sum, weight, epsilon, offset, d_sum);
  return d_sum;
}

at::Tensor cpu_head_norm(const at::Tensor& values, const at::Tensor& weight, double epsilon, float offset) {
  const int64_t width = weight.size(0);
  at::Tensor input = empty_head_rows(values, width);
  const at::Tensor weights = widen(weight);
  const cpu::WideRows heads(values, width), inputs(input);
  const cpu::Rows factors(weights);
  cpu::for_each(input.size(0), width, [&](int64_t row) {
    const cpu::WideRow head = heads.read(row), kept = inputs.blank(row);
    std::copy_n(head.data(), width, kept.data());
    cpu::add_rms_norm(kept.data(), nullptr, factors[0], width, static_cast<float>(epsilon), offset, nullptr,
                      head.data());
    kept.store();
    head.store();
  });
  return input;
}

void cpu_head_norm_backward(const at::Tensor& gradient, const at::Tensor& input, const Weight& weight,
                            double epsilon, float offset) {
  cpu_rows_backward(gradient, {}, input, weight, epsilon, offset, gradient);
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
