#include "model/layers/routed_experts.h"

#include "model/layers/mlp.h"
#include "model/ops/dispatch.h"
#include "model/ops/rowwise/swiglu.h"

namespace prefopt {

RoutedExperts::RoutedExperts(Block& block, const ExpertsSpec& spec)
    : spec_(spec),
      router_(block.add_tensor(spec.router, {spec.count, spec.hidden}, Parameter::Kind::matrix)) {
  if (!spec.expert_scales.empty())
    expert_scales_ = block.add_tensor(spec.expert_scales, {spec.count}, Parameter::Kind::scale, true);
  const auto add = [&](const char* name, int64_t outputs, int64_t inputs) {
    return block.add_projection({{{spec.prefix + name, outputs}}, inputs, false, spec.count, spec.active});
  };
  gate_up_ = add("experts.gate_up_proj", 2 * spec.intermediate, spec.hidden);
  down_ = add("experts.down_proj", spec.hidden, spec.intermediate);
}

RoutedExperts::Saved RoutedExperts::begin(const at::Tensor& x, const at::Tensor& router_x,
                                          const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  // Every kernel of a layer is deterministic, so a recomputed layer makes the same choices, even near a tie.
  const at::Tensor logits = ops::widen(ops::linear(kernels, router_x, {block[router_], {}}));
  const auto [chosen_logits, choices] = logits.topk(spec_.active);
  Saved saved{spec_.renormalises
                  ? logits.new_zeros(logits.sizes()).scatter_(1, choices, chosen_logits.softmax(1))
                  : logits.softmax(1),
              {kernels, choices, spec_.count},
              {}};
  saved.gate_up = ops::expert_linear(kernels, saved.routing.spread(x), block[gate_up_], saved.routing,
                                     &saved.gate_up_bottlenecks);
  return saved;
}

at::Tensor RoutedExperts::routing_weights(const Saved& saved, const BlockContext& block) const {
  const at::Tensor& probabilities = saved.probabilities;
  return (expert_scales_ ? probabilities.mul(block[*expert_scales_].value) : probabilities)
      .gather(1, saved.routing.choices());
}

at::Tensor RoutedExperts::routing_weights_backward(const at::Tensor& d_weights, const Saved& saved,
                                                   const BlockContext& block) const {
  const at::Tensor& probabilities = saved.probabilities;
  at::Tensor terms = probabilities.new_zeros(probabilities.sizes())
                         .scatter_(1, saved.routing.choices(), d_weights)
                         .mul_(probabilities);
  if (expert_scales_) {
    const Weight& scales = block[*expert_scales_];
    if (scales.gradient.defined()) scales.gradient.add_(terms.sum(0));
    terms.mul_(scales.value);
  }
  return terms.sub_(probabilities.mul(terms.sum(1, true)));
}

// The routing weight multiplies the activation, so its gradient does not need the expert's output.
at::Tensor RoutedExperts::finish(Saved& saved, const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  const ops::Routing& routing = saved.routing;
  const at::Tensor gated =
      ops::scaled_swiglu(kernels, saved.gate_up, routing.by_row(routing_weights(saved, block)), spec_.gate);
  return routing.collect(ops::expert_linear(kernels, gated, block[down_], routing, &saved.down_bottlenecks));
}

RoutedExperts::Gradients RoutedExperts::backward(const at::Tensor& d_out, const at::Tensor& x,
                                                 const at::Tensor& router_x, Saved saved,
                                                 const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  const ops::Routing& routing = saved.routing;

  // 1. The down projections: [tokens, hidden] to [rows, intermediate].
  const at::Tensor row_weights = routing.by_row(routing_weights(saved, block));
  at::Tensor d_gated = ops::expert_linear_backward(
      kernels, routing.spread(d_out), ops::scaled_swiglu(kernels, saved.gate_up, row_weights, spec_.gate),
      block[down_], routing, saved.down_bottlenecks);

  // 2. The activation, whose gradient overwrites the saved tensor.
  const at::Tensor d_gate_up = std::move(saved.gate_up);
  const at::Tensor d_weights = routing.by_choice(
      ops::scaled_swiglu_backward(kernels, std::exchange(d_gated, {}), d_gate_up, row_weights, spec_.gate));

  // 3. The softmax and the router, and the gate and up projections, each to [tokens, hidden].
  const at::Tensor d_logits = routing_weights_backward(d_weights, saved, block).to(x.scalar_type());
  const at::Tensor d_router_x = ops::linear_backward(kernels, d_logits, router_x, {block[router_], {}});
  return {routing.collect(ops::expert_linear_backward(kernels, d_gate_up, routing.spread(x), block[gate_up_],
                                                      routing, saved.gate_up_bottlenecks)),
          d_router_x};
}

int64_t RoutedExperts::saved_elements() const {
  // The probabilities and the four index lists have wider elements than bf16.
  return 2 * spec_.count + spec_.active * (2 * spec_.intermediate + 16);
}

int64_t RoutedExperts::scratch_bytes(const Execution& execution) const {
  const int64_t element = execution.element_bytes();
  const int64_t in_down = (spec_.hidden + 3 * spec_.intermediate) * element;
  // The last term leaves room for LoRA's bottlenecks and rearranged factors.
  return spec_.active *
             std::max({in_down, spec_.intermediate * gating_bytes(execution), 2 * spec_.hidden * element}) +
         2 * spec_.hidden * element;
}

int64_t RoutedExperts::weight_macs() const {
  return spec_.hidden * (spec_.count + 3 * spec_.active * spec_.intermediate);
}

}  // namespace prefopt
