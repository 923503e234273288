#include "model/ops/rowwise/swiglu.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

at::Tensor gate_sigmoid(const at::Tensor& gate, Gate form) {
  return (gate * (form.linear + form.cubic * gate * gate)).sigmoid();
}

/// Views the columns of the gate and those of up.
std::vector<at::Tensor> gate_and_up(const at::Tensor& gate_up, Gate form) {
  return form.is_interleaved ? gate_up.unflatten(1, {-1, 2}).unbind(2) : gate_up.chunk(2, 1);
}

at::Tensor plain_swiglu(const at::Tensor& gate_up, Gate form) {
  const auto parts = gate_and_up(widen(gate_up), form);
  const at::Tensor gate = parts[0].clamp_max(form.limit);
  return gate_sigmoid(gate, form)
      .mul_(gate)
      .mul_(parts[1].clamp(-form.limit, form.limit).add_(form.up_offset))
      .to(gate_up.scalar_type());
}

void plain_swiglu_backward(const at::Tensor& d_out, const at::Tensor& gate_up, Gate form) {
  const auto parts = gate_and_up(widen(gate_up), form), d_parts = gate_and_up(gate_up, form);
  const at::Tensor gate = parts[0].clamp_max(form.limit);
  const at::Tensor up = parts[1].clamp(-form.limit, form.limit).add_(form.up_offset);
  const at::Tensor sigmoid = gate_sigmoid(gate, form);
  const at::Tensor inner_slope = form.linear + 3 * form.cubic * gate * gate;
  d_parts[0].copy_((d_out * up * sigmoid * (1 + gate * (1 - sigmoid) * inner_slope))
                       .masked_fill_(parts[0].gt(form.limit), 0));
  d_parts[1].copy_((d_out * gate * sigmoid).masked_fill_(parts[1].abs().gt(form.limit), 0));
}

at::Tensor cpu_swiglu(const at::Tensor& gate_up, Gate form) {
  const int64_t width = gate_up.size(1) / 2;
  at::Tensor out = gate_up.new_empty({gate_up.size(0), width});
  const cpu::WideRows inputs(gate_up), outputs(out);
  cpu::for_each(out.size(0), width, [&](int64_t row) {
    const cpu::WideRow input = inputs.read(row), output = outputs.blank(row);
    cpu::swiglu(input.data(), width, form, output.data());
    output.store();
  });
  return out;
}

void cpu_swiglu_backward(const at::Tensor& d_out, const at::Tensor& gate_up, Gate form) {
  const int64_t width = d_out.size(1);
  const cpu::WideRows gradients(d_out), inputs(gate_up);
  cpu::for_each(d_out.size(0), width, [&](int64_t row) {
    const cpu::WideRow upstream = gradients.read(row), input = inputs.read(row);
    cpu::swiglu_backward(upstream.data(), width, form, input.data());
    input.store();
  });
}

at::Tensor cuda_swiglu(const at::Tensor& gate_up, Gate form) {
  at::Tensor out = gate_up.new_empty({gate_up.size(0), gate_up.size(1) / 2});
  cuda::swiglu(context_of(out), raw(gate_up), out.size(0), out.size(1), form, raw(out));
  return out;
}

void cuda_swiglu_backward(const at::Tensor& d_out, const at::Tensor& gate_up, Gate form) {
  cuda::swiglu_backward(context_of(d_out), raw(d_out), d_out.size(0), d_out.size(1), form, raw(gate_up));
}

}  // namespace

at::Tensor swiglu(Kernels kernels, const at::Tensor& gate_up, Gate form) {
  const TimedOp timed("SwiGLU");
  return choose(kernels, gate_up, plain_swiglu, cpu_swiglu, cuda_swiglu)(gate_up, form);
}

void swiglu_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& gate_up, Gate form) {
  const TimedOp timed("SwiGLU");
  choose(kernels, gate_up, plain_swiglu_backward, cpu_swiglu_backward, cuda_swiglu_backward)(d_out, gate_up,
                                                                                             form);
}

at::Tensor scaled_swiglu(Kernels kernels, const at::Tensor& gate_up, const at::Tensor& scales, Gate form) {
  const TimedOp timed("SwiGLU");
  if (kernels != Kernels::cuda) return swiglu(kernels, gate_up, form).mul_(scales.unsqueeze(1));
  at::Tensor out = gate_up.new_empty({gate_up.size(0), gate_up.size(1) / 2});
  cuda::swiglu(context_of(out), raw(gate_up), out.size(0), out.size(1), form, raw(out), raw<float>(scales));
  return out;
}

at::Tensor scaled_swiglu_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& gate_up,
                                  const at::Tensor& scales, Gate form) {
  const TimedOp timed("SwiGLU");
  if (kernels != Kernels::cuda) {
    at::Tensor d_scales = swiglu(kernels, gate_up, form).mul_(d_out).sum(1, false, scales.scalar_type());
    swiglu_backward(kernels, d_out.mul_(scales.unsqueeze(1)), gate_up, form);
    return d_scales;
  }
  at::Tensor d_scales = scales.new_empty(scales.sizes());
  cuda::swiglu_backward(context_of(d_out), raw(d_out), d_out.size(0), d_out.size(1), form, raw(gate_up),
                        raw<float>(scales), raw<float>(d_scales));
  return d_scales;
}

}  // namespace prefopt::ops
