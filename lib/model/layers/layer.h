#pragma once

#include "model/layers/norm.h"
#include "model/layers/sublayer.h"

namespace prefopt {

/// A decoder layer: a list of sublayers, each of which adds to the residual stream.
struct Layer {
  /// A sublayer between its norms, either of which may be absent.
  struct Branch {
    Norm before;
    std::shared_ptr<const Sublayer> sublayer;
    Norm after;
  };

  /// The activations that a branch keeps for its backward. Norms are cheap, so their outputs are recomputed.
  struct BranchActivations {
    at::Tensor input;  ///< the residual stream, [tokens, hidden]
    std::any saved{};
    at::Tensor output{};  ///< the sublayer's output, if a norm follows it
  };
  using Activations = std::vector<BranchActivations>;

  /// Returns the layer's output, and fills `kept`.
  [[nodiscard]] Residual forward(Residual residual, const BlockContext& block, Activations& kept,
                                 Sublayer::Output output = Sublayer::Output::needed) const;
  /// Drops all of `kept` but the layer's input, from which the backward recomputes the rest.
  static void keep_only_input(Activations& kept) { kept = {{kept.front().input}}; }
  /// Turns the gradient of the layer's output into the gradient of its input, both [tokens, hidden].
  [[nodiscard]] at::Tensor backward(at::Tensor d_stream, Activations kept, const BlockContext& block) const;
  /// Runs the next tokens of several texts.
  [[nodiscard]] Residual decode(Residual residual, const BlockContext& block, const DecodingPass& pass) const;

  /// The bytes that forward() keeps for each token, apart from LoRA's bottlenecks.
  [[nodiscard]] int64_t kept_bytes(int64_t hidden, const Execution& execution) const;

  std::vector<Branch> branches;
  double branch_scale = 1;                 ///< multiplies what each branch adds to the residual stream
  std::optional<TensorId> output_scale{};  ///< a constant that multiplies the layer's whole output

 private:
  /// The residual stream after a branch, given the sublayer's output.
  [[nodiscard]] Residual join(const at::Tensor& stream, const at::Tensor& out, const Branch& branch,
                              const BlockContext& block) const;
};

}  // namespace prefopt
