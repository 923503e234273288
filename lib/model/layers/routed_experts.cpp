#include "model/layers/routed_experts.h"

#include "model/layers/mlp.h"
#include "model/ops/dispatch.h"
#include "model/ops/linear/matmul.h"
#include "model/ops/rowwise/swiglu.h"

namespace prefopt {

RoutedExperts::RoutedExperts(Block& block, const ExpertsSpec& spec)
    : spec_(spec),
      router_(block.add_tensor(spec.router, {spec.count, spec.hidden}, Parameter::Kind::matrix)) {
  if (!spec.expert_scales.empty())
    expert_scales_ = block.add_tensor(spec.expert_scales, {spec.count}, Parameter::Kind::scale, true);
  const auto add = [&](const char* name, int64_t outputs, int64_t inputs) {
    return block.add_projection(
        {{{spec.prefix + name, outputs}}, inputs, false, spec.count, spec.active, spec.is_transposed});
  };
  gate_up_ = add("experts.gate_up_proj", 2 * spec.intermediate, spec.hidden);
  down_ = add("experts.down_proj", spec.hidden, spec.intermediate);
  if (spec.router_bias.empty()) return;
  const auto bias = [&](const std::string& name, std::vector<int64_t> shape) {
    return block.add_tensor(name, std::move(shape), Parameter::Kind::bias);
  };
  biases_ = {bias(spec.router_bias, {spec.count}),
             bias(spec.prefix + "experts.gate_up_proj_bias", {spec.count, 2 * spec.intermediate}),
             bias(spec.prefix + "experts.down_proj_bias", {spec.count, spec.hidden})};
}

ops::Projection RoutedExperts::router(const BlockContext& block) const {
  return {block[router_], biases_ ? block[biases_->router] : Weight()};
}

RoutedExperts::Saved RoutedExperts::begin(const at::Tensor& x, const at::Tensor& router_x,
                                          const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  // Every kernel of a layer is deterministic, so a recomputed layer makes the same choices, even near a tie.
  const at::Tensor logits = ops::widen(ops::linear(kernels, router_x, router(block)));
  const auto [chosen_logits, choices] = logits.topk(spec_.active);
  Saved saved{spec_.renormalises
                  ? logits.new_zeros(logits.sizes()).scatter_(1, choices, chosen_logits.softmax(1))
                  : logits.softmax(1),
              {kernels, choices, spec_.count},
              {}};
  saved.gate_up =
      block.expert_linear(gate_up_, saved.routing.spread(x), saved.routing, &saved.gate_up_bottlenecks);
  // A product with few experts costs less than gathering a bias for each row.
  if (biases_)
    ops::matmul_into(kernels, saved.gate_up, saved.routing.one_hot(x), block[biases_->gate_up].value, true);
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

void RoutedExperts::biases_backward(const Biases& biases, const at::Tensor& d_out,
                                    const at::Tensor& d_gate_up, const at::Tensor& d_weights,
                                    const Saved& saved, const BlockContext& block) {
  const ops::Kernels kernels = block.stream.kernels;
  const Weight& down = block[biases.down];
  d_weights.add_(ops::linear(kernels, d_out, {down, {}}).gather(1, saved.routing.choices()));
  if (!down.gradient.defined()) return;
  ops::matmul_into(kernels, down.gradient, saved.probabilities.to(d_out.scalar_type()).t(), d_out, true);
  ops::matmul_into(kernels, block[biases.gate_up].gradient, saved.routing.one_hot(d_out).t(), d_gate_up,
                   true);
}

// The routing weight multiplies the activation, so its gradient does not need the expert's output.
at::Tensor RoutedExperts::finish(Saved& saved, const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  const ops::Routing& routing = saved.routing;
  const at::Tensor gated =
      ops::scaled_swiglu(kernels, saved.gate_up, routing.by_row(routing_weights(saved, block)), spec_.gate);
  at::Tensor out = routing.collect(block.expert_linear(down_, gated, routing, &saved.down_bottlenecks));
  // In a family with biases, the probabilities are the routing weights.
  if (biases_)
    ops::matmul_into(kernels, out, saved.probabilities.to(out.scalar_type()), block[biases_->down].value,
                     true);
  return out;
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

  // 2. The activation, whose gradient overwrites the saved tensor, and any biases.
  const at::Tensor d_gate_up = std::move(saved.gate_up);
  const at::Tensor d_weights = routing.by_choice(
      ops::scaled_swiglu_backward(kernels, std::exchange(d_gated, {}), d_gate_up, row_weights, spec_.gate));

  if (biases_) biases_backward(*biases_, d_out, d_gate_up, d_weights, saved, block);

  // 3. The softmax and the router, and the gate and up projections, each to [tokens, hidden].
  const at::Tensor d_logits = routing_weights_backward(d_weights, saved, block).to(x.scalar_type());
  const at::Tensor d_router_x = ops::linear_backward(kernels, d_logits, router_x, router(block));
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
  const int64_t in_down = (spec_.hidden + 2 * spec_.intermediate) * element;
  // The last term leaves room for LoRA's bottlenecks and rearranged factors.
  return spec_.active *
             std::max({in_down, spec_.intermediate * gating_bytes(execution), 2 * spec_.hidden * element}) +
         2 * spec_.hidden * element;
}

int64_t RoutedExperts::weight_macs() const {
  return spec_.hidden * (spec_.count + 3 * spec_.active * spec_.intermediate);
}

}  // namespace prefopt
