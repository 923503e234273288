#include "model/layers/per_layer_input.h"

#include <ATen/ops/cat.h>

#include "model/layers/mlp.h"
#include "model/ops/rowwise/swiglu.h"

namespace prefopt {

struct PerLayerInput::Saved {
  at::Tensor gate_and_input;
  ops::Bottlenecks gate_bottlenecks;
  ops::Bottlenecks out_bottlenecks;
};

PerLayerInput::PerLayerInput(Block& block, const PerLayerInputSpec& spec)
    : spec_(spec),
      gate_(block.add_projection({{{"per_layer_input_gate", spec.width}}, spec.hidden})),
      out_(block.add_projection({{{"per_layer_projection", spec.hidden}}, spec.width})) {}

at::Tensor PerLayerInput::forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                                  Output /*output*/) const {
  Saved& kept = saved.emplace<Saved>(Saved());
  const at::Tensor input = own_part(block.stream.cross_layer.at(CrossLayerState::Id::per_layer_inputs).value);
  kept.gate_and_input = at::cat({block.linear(gate_, x, &kept.gate_bottlenecks), input}, 1);
  return block.linear(out_, ops::swiglu(block.stream.kernels, kept.gate_and_input, spec_.gate),
                      &kept.out_bottlenecks);
}

at::Tensor PerLayerInput::backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                   const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  const auto& [both, gate_bottlenecks, out_bottlenecks] = std::any_cast<const Saved&>(saved);
  const at::Tensor d_gated =
      block.linear_backward(out_, d_out, ops::swiglu(kernels, both, spec_.gate), out_bottlenecks);
  ops::swiglu_backward(kernels, d_gated, both, spec_.gate);
  const auto gradients = both.chunk(2, 1);
  own_part(block.stream.cross_layer.at(CrossLayerState::Id::per_layer_inputs).sum()).copy_(gradients[1]);
  return block.linear_backward(gate_, gradients[0], x, gate_bottlenecks);
}

int64_t PerLayerInput::saved_elements() const { return 2 * spec_.width; }

ScratchBytes PerLayerInput::scratch_bytes(const Execution& execution) const {
  return {spec_.width * gating_bytes(execution)};
}

int64_t PerLayerInput::weight_macs() const { return 2 * spec_.hidden * spec_.width; }

}  // namespace prefopt
