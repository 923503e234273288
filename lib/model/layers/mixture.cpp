#include "model/layers/mixture.h"

namespace prefopt {

struct Mixture::Saved {
  RoutedExperts::Saved experts;
  std::any shared{};
  at::Tensor gate{};        ///< [tokens, 1]: the sigmoid of the shared expert's gate
  at::Tensor shared_out{};  ///< the shared expert's output before the gate
  ops::Bottlenecks gate_bottlenecks{};
};

Mixture::Mixture(Block& block, const ExpertsSpec& experts, const std::optional<MlpSpec>& shared,
                 const std::string& shared_gate)
    : hidden_(experts.hidden), experts_(block, experts) {
  if (shared) shared_.emplace(block, *shared);
  if (!shared_gate.empty()) shared_gate_ = block.add_projection({{{shared_gate, 1}}, hidden_});
}

at::Tensor Mixture::forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                            Output output) const {
  Saved& kept = saved.emplace<Saved>(Saved{experts_.begin(x, x, block)});
  at::Tensor out = output == Output::needed ? experts_.finish(kept.experts, block) : at::Tensor();
  if (!shared_) return out;
  const at::Tensor shared = shared_->forward(x, block, kept.shared, shared_gate_ ? Output::needed : output);
  if (shared_gate_) {
    kept.gate = block.linear(*shared_gate_, x, &kept.gate_bottlenecks).sigmoid_();
    kept.shared_out = shared;
  }
  if (output == Output::unused) return {};
  return shared_gate_ ? out.addcmul_(shared, kept.gate) : out.add_(shared);
}

at::Tensor Mixture::backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                             const BlockContext& block) const {
  auto& kept = std::any_cast<Saved&>(saved);
  const RoutedExperts::Gradients routed = experts_.backward(d_out, x, x, std::move(kept.experts), block);
  at::Tensor d_x = routed.x.add_(routed.router_x);
  if (!shared_) return d_x;
  const at::Tensor d_shared = shared_gate_ ? d_out.mul(kept.gate) : d_out;
  if (shared_gate_) {
    const at::Tensor d_gate = d_shared.mul(kept.shared_out).sum(1, true).mul_(kept.gate.neg().add_(1));
    d_x.add_(block.linear_backward(*shared_gate_, d_gate, x, kept.gate_bottlenecks));
  }
  return d_x.add_(shared_->backward(d_shared, x, std::move(kept.shared), block));
}

int64_t Mixture::saved_elements() const {
  return experts_.saved_elements() + (shared_ ? shared_->saved_elements() : 0) +
         (shared_gate_ ? hidden_ + 1 : 0);
}

ScratchBytes Mixture::scratch_bytes(const Execution& execution) const {
  const int64_t shared = shared_ ? shared_->scratch_bytes(execution).per_token : 0;
  return {std::max(experts_.scratch_bytes(execution), shared) + hidden_ * execution.element_bytes()};
}

int64_t Mixture::weight_macs() const {
  return experts_.weight_macs() + (shared_ ? shared_->weight_macs() : 0);
}

struct NormedMixture::Saved {
  RoutedExperts::Saved experts;
  std::any mlp{};
  at::Tensor mlp_out{};
  at::Tensor experts_out{};
};

NormedMixture::NormedMixture(Block& block, const MlpSpec& mlp, const ExpertsSpec& experts, NormSpec norm)
    : hidden_(mlp.hidden),
      before_mlp_(block, "pre_feedforward_layernorm", hidden_, norm),
      mlp_(block, mlp),
      after_mlp_(block, "post_feedforward_layernorm_1", hidden_, norm),
      before_router_(block.add_tensor("router.scale", {hidden_}, Parameter::Kind::scale, true), norm),
      before_experts_(block, "pre_feedforward_layernorm_2", hidden_, norm),
      experts_(block, experts),
      after_experts_(block, "post_feedforward_layernorm_2", hidden_, norm) {}

at::Tensor NormedMixture::router_input(const at::Tensor& x, const BlockContext& block) const {
  return before_router_.apply(x, block).div_(std::sqrt(hidden_));
}

at::Tensor NormedMixture::forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                                  Output /*output*/) const {
  Saved& kept = saved.emplace<Saved>(
      Saved{experts_.begin(before_experts_.apply(x, block), router_input(x, block), block)});
  kept.experts_out = experts_.finish(kept.experts, block);
  kept.mlp_out = mlp_.forward(before_mlp_.apply(x, block), block, kept.mlp, Output::needed);
  return after_mlp_.apply(kept.mlp_out, block).add_(after_experts_.apply(kept.experts_out, block));
}

at::Tensor NormedMixture::backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                   const BlockContext& block) const {
  auto& kept = std::any_cast<Saved&>(saved);
  const RoutedExperts::Gradients routed = experts_.backward(
      after_experts_.backward(d_out, kept.experts_out, block), before_experts_.apply(x, block),
      router_input(x, block), std::move(kept.experts), block);
  at::Tensor d_x = before_experts_.backward(routed.x, x, block);
  d_x = before_router_.backward(routed.router_x.div_(std::sqrt(hidden_)), x, block, d_x);
  const at::Tensor d_mlp = mlp_.backward(after_mlp_.backward(d_out, kept.mlp_out, block),
                                         before_mlp_.apply(x, block), std::move(kept.mlp), block);
  return before_mlp_.backward(d_mlp, x, block, d_x);
}

int64_t NormedMixture::saved_elements() const {
  return experts_.saved_elements() + mlp_.saved_elements() + 2 * hidden_;
}

ScratchBytes NormedMixture::scratch_bytes(const Execution& execution) const {
  return {std::max(experts_.scratch_bytes(execution), mlp_.scratch_bytes(execution).per_token) +
          4 * hidden_ * execution.element_bytes()};
}

int64_t NormedMixture::weight_macs() const { return experts_.weight_macs() + mlp_.weight_macs(); }

}  // namespace prefopt
