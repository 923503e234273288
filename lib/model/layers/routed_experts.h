#pragma once

#include <optional>

#include "model/layers/sublayer.h"
#include "model/ops/linear/experts.h"
#include "model/ops/rowwise/gate.h"

namespace prefopt {

struct ExpertsSpec {
  int64_t hidden;
  int64_t intermediate;
  ops::Gate gate;
  int64_t count;
  int64_t active;               ///< the number of experts that a token goes through
  bool renormalises;            ///< whether a token's routing weights sum to 1
  std::string prefix;           ///< the start of the name of the module "experts"
  std::string router;           ///< the name of the router's matrix
  std::string expert_scales{};  ///< the name of the per-expert factors on the routing weights, if any
  bool is_transposed = false;   ///< as in ProjectionSpec
  std::string router_bias{};    ///< the name of the router's bias, if it and the experts have biases
};

/// A router, and the gated MLPs that it sends each token to. The choices depend on a token alone, so there is
/// no limit on an expert's tokens, and no balancing loss.
class RoutedExperts {
 public:
  struct Saved {
    at::Tensor probabilities;  ///< [tokens, experts]; if renormalised, zero for experts not chosen
    ops::Routing routing;
    at::Tensor gate_up;  ///< [rows, 2 * intermediate]
    ops::Bottlenecks gate_up_bottlenecks{};
    ops::Bottlenecks down_bottlenecks{};
  };
  struct Gradients {
    at::Tensor x;
    at::Tensor router_x;
  };

  RoutedExperts(Block& block, const ExpertsSpec& spec);

  /// Routes by `router_x`, and runs the first projection on `x`.
  [[nodiscard]] Saved begin(const at::Tensor& x, const at::Tensor& router_x, const BlockContext& block) const;
  /// Runs the rest of the forward pass, to [tokens, hidden].
  [[nodiscard]] at::Tensor finish(Saved& saved, const BlockContext& block) const;
  [[nodiscard]] Gradients backward(const at::Tensor& d_out, const at::Tensor& x, const at::Tensor& router_x,
                                   Saved saved, const BlockContext& block) const;

  /// The next three have the meanings that Sublayer gives them.
  [[nodiscard]] int64_t saved_elements() const;
  [[nodiscard]] int64_t scratch_bytes(const Execution& execution) const;
  [[nodiscard]] int64_t weight_macs() const;

 private:
  struct Biases {
    TensorId router;
    TensorId gate_up;  ///< [experts, 2 * intermediate]
    TensorId down;     ///< [experts, hidden]
  };

  [[nodiscard]] ops::Projection router(const BlockContext& block) const;
  /// Returns the factor on each chosen expert's output: [tokens, active].
  [[nodiscard]] at::Tensor routing_weights(const Saved& saved, const BlockContext& block) const;
  /// Turns the gradient of the routing weights into the gradient of the router's logits.
  [[nodiscard]] at::Tensor routing_weights_backward(const at::Tensor& d_weights, const Saved& saved,
                                                    const BlockContext& block) const;

  /// Adds to the gradients of the experts' biases, and adds the down biases' terms to `d_weights`.
  static void biases_backward(const Biases& biases, const at::Tensor& d_out, const at::Tensor& d_gate_up,
                              const at::Tensor& d_weights, const Saved& saved, const BlockContext& block);

  ExpertsSpec spec_;
  TensorId router_;
  std::optional<TensorId> expert_scales_;
  ProjectionId gate_up_{};
  ProjectionId down_{};
  std::optional<Biases> biases_;
};

}  // namespace prefopt
