#include "model/layers/mlp.h"

#include "model/ops/rowwise/swiglu.h"

namespace prefopt {

struct Mlp::Saved {
  at::Tensor gate_up;  ///< [tokens, 2 * intermediate]; the activation is cheap, so it is recomputed
  ops::Bottlenecks gate_up_bottlenecks;
  ops::Bottlenecks down_bottlenecks;
};

Mlp::Mlp(Block& block, const MlpSpec& spec) : spec_(spec) {
  ProjectionSpec gate_up{{}, spec.hidden, spec.bias};
  for (const std::string& name : spec.gate_up)
    gate_up.modules.push_back({spec.prefix + name, 2 * spec.intermediate / std::ssize(spec.gate_up)});
  gate_up_ = block.add_projection(gate_up);
  down_ = block.add_projection({{{spec.prefix + spec.down, spec.hidden}}, spec.intermediate, spec.bias});
}

at::Tensor Mlp::forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                        Output output) const {
  Saved& kept = saved.emplace<Saved>(Saved());
  kept.gate_up = block.linear(gate_up_, x, &kept.gate_up_bottlenecks);
  if (output == Output::unused) return {};
  return block.linear(down_, ops::swiglu(block.stream.kernels, kept.gate_up, spec_.gate),
                      &kept.down_bottlenecks);
}

at::Tensor Mlp::backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                         const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  auto& kept = std::any_cast<Saved&>(saved);

  // 1. The down projection: [tokens, hidden] to [tokens, intermediate].
  at::Tensor d_gated = block.linear_backward(down_, d_out, ops::swiglu(kernels, kept.gate_up, spec_.gate),
                                             kept.down_bottlenecks);

  // 2. The activation, to [tokens, 2 * intermediate]. The gradient overwrites the saved tensor.
  const at::Tensor d_gate_up = std::move(kept.gate_up);
  ops::swiglu_backward(kernels, d_gated, d_gate_up, spec_.gate);
  d_gated.reset();

  // 3. The gate and up projections, to [tokens, hidden].
  return block.linear_backward(gate_up_, d_gate_up, x, kept.gate_up_bottlenecks);
}

ScratchBytes Mlp::scratch_bytes(const Execution& execution) const {
  return {spec_.intermediate * gating_bytes(execution)};
}

int64_t gating_bytes(const Execution& execution) {
  const int64_t plain_copies = execution.fused                ? (execution.widens() ? 2 : 0)
                               : execution.type == at::kFloat ? 11
                                                              : 14;
  return 2 * execution.element_bytes() + plain_copies * Execution::kFloatBytes;
}

}  // namespace prefopt
