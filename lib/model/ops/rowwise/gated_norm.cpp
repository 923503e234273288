#include "model/ops/rowwise/gated_norm.h"

#include <ATen/ops/cat.h>

#include "model/ops/dispatch.h"
#include "model/ops/rowwise/rms_norm.h"
#include "model/ops/rowwise/swiglu.h"

namespace prefopt::ops {
namespace {

/// Without the CUDA kernel the op is a head norm and a SwiGLU, which takes the gate beside the normed heads.
struct GateAndHeads {
  GateAndHeads(Kernels kernels, const at::Tensor& x, const at::Tensor& gate, const at::Tensor& weight,
               double epsilon)
      : both(at::cat({gate, x}, 1)),
        before_norm(head_norm(kernels, both.slice(1, x.size(1)), weight, epsilon)) {}

  at::Tensor both;
  at::Tensor before_norm;
};

bool fuses_gate(Kernels kernels, const at::Tensor& weight) {
  return kernels == Kernels::cuda && weight.size(0) <= cuda::kWidestGatedHead;
}

cuda::GatedNorm describe_gated_norm(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& weight,
                                    double epsilon) {
  const int64_t width = weight.size(0);
  return {{x.size(0), gate.stride(0), x.size(1) / width, width},
          raw(x),
          raw_rows(gate),
          raw(weight),
          static_cast<float>(epsilon)};
}

}  // namespace

at::Tensor gated_norm(Kernels kernels, const at::Tensor& x, const at::Tensor& gate, const at::Tensor& weight,
                      double epsilon) {
  const TimedOp timed("gated norm");
  if (!fuses_gate(kernels, weight))
    return swiglu(kernels, GateAndHeads(kernels, x, gate, weight, epsilon).both);
  at::Tensor out = x.new_empty(x.sizes());
  cuda::gated_norm(context_of(x), describe_gated_norm(x, gate, weight, epsilon), raw(out));
  return out;
}

void gated_norm_backward(Kernels kernels, const at::Tensor& gradient, const at::Tensor& x,
                         const at::Tensor& gate, const Weight& weight, double epsilon,
                         const at::Tensor& d_gate) {
  const TimedOp timed("gated norm");
  if (!fuses_gate(kernels, weight.value)) {
    const auto [both, before_norm] = GateAndHeads(kernels, x, gate, weight.value, epsilon);
    swiglu_backward(kernels, gradient, both);
    d_gate.copy_(both.narrow(1, 0, x.size(1)));
    head_norm_backward(kernels, gradient.copy_(both.slice(1, x.size(1))), before_norm, weight, epsilon);
    return;
  }
  TORCH_CHECK(d_gate.stride(0) == gate.stride(0), "a gradient must be laid out as its value is");
  const cuda::GatedNorm norm = describe_gated_norm(x, gate, weight.value, epsilon);
  const at::Tensor partials =
      weight.gradient.defined()
          ? x.new_empty({cuda::gated_norm_partials(norm.layout), norm.layout.width}, at::kFloat)
          : at::Tensor();
  cuda::gated_norm_backward(context_of(x), norm, raw(gradient), raw_rows(d_gate), raw<float>(partials));
  if (partials.defined()) weight.gradient.add_(partials.sum(0));
}

}  // namespace prefopt::ops
