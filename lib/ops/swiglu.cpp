#include "ops/swiglu.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "ops/cpu/kernels.h"
#include "ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

at::Tensor plain_forward(const at::Tensor& gate_up) {
  const auto halves = widen(gate_up).chunk(2, 1);
  return (halves[0] * halves[0].sigmoid() * halves[1]).to(gate_up.scalar_type());
}

void plain_backward(const at::Tensor& d_out, const at::Tensor& gate_up) {
  const auto halves = widen(gate_up).chunk(2, 1);
  const at::Tensor& gate = halves[0];
  const at::Tensor sigmoid = gate.sigmoid();
  gate_up.copy_(
      at::cat({d_out * halves[1] * sigmoid * (1 + gate * (1 - sigmoid)), d_out * gate * sigmoid}, 1));
}

at::Tensor cpu_forward(const at::Tensor& gate_up) {
  const int64_t width = gate_up.size(1) / 2;
  at::Tensor out = gate_up.new_empty({gate_up.size(0), width});
  const cpu::Rows inputs(gate_up), outputs(out);
  cpu::for_each(out.size(0), width,
                [&](int64_t row) { cpu::swiglu(inputs[row], inputs[row] + width, width, outputs[row]); });
  return out;
}

void cpu_backward(const at::Tensor& d_out, const at::Tensor& gate_up) {
  const int64_t width = d_out.size(1);
  const cpu::Rows upstream(d_out), inputs(gate_up);
  cpu::for_each(d_out.size(0), width, [&](int64_t row) {
    cpu::swiglu_backward(upstream[row], width, inputs[row], inputs[row] + width);
  });
}

at::Tensor cuda_forward(const at::Tensor& gate_up) {
  at::Tensor out = gate_up.new_empty({gate_up.size(0), gate_up.size(1) / 2});
  cuda::swiglu(context_of(out), raw(gate_up), out.size(0), out.size(1), raw(out));
  return out;
}

void cuda_backward(const at::Tensor& d_out, const at::Tensor& gate_up) {
  cuda::swiglu_backward(context_of(d_out), raw(d_out), d_out.size(0), d_out.size(1), raw(gate_up));
}

}  // namespace

at::Tensor swiglu(Kernels kernels, const at::Tensor& gate_up) {
  return choose(kernels, gate_up, plain_forward, cpu_forward, cuda_forward)(gate_up);
}

void swiglu_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& gate_up) {
  choose(kernels, gate_up, plain_backward, cpu_backward, cuda_backward)(d_out, gate_up);
}

}  // namespace prefopt::ops
