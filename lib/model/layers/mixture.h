#pragma once

#include "model/layers/mlp.h"
#include "model/layers/norm.h"
#include "model/layers/routed_experts.h"

namespace prefopt {

/// A mixture of experts, and in some families a shared expert that every token goes through.
class Mixture final : public Sublayer {
 public:
  /// `shared_gate` names the module whose sigmoid multiplies the shared expert, if there is one.
  Mixture(Block& block, const ExpertsSpec& experts, const std::optional<MlpSpec>& shared = std::nullopt,
          const std::string& shared_gate = "");

  at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                     Output output) const override;
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                    const BlockContext& block) const override;

  [[nodiscard]] int64_t saved_elements() const override;
  [[nodiscard]] ScratchBytes scratch_bytes(const Execution& execution) const override;
  [[nodiscard]] int64_t weight_macs() const override;

 private:
  struct Saved;

  int64_t hidden_;
  RoutedExperts experts_;
  std::optional<Mlp> shared_;
  std::optional<ProjectionId> shared_gate_;
};

/// Gemma 4's MLP and experts side by side. Each has its own norms, so this reads the residual stream itself.
class NormedMixture final : public Sublayer {
 public:
  NormedMixture(Block& block, const MlpSpec& mlp, const ExpertsSpec& experts, NormSpec norm);

  at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                     Output output) const override;
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                    const BlockContext& block) const override;

  [[nodiscard]] int64_t saved_elements() const override;
  [[nodiscard]] ScratchBytes scratch_bytes(const Execution& execution) const override;
  [[nodiscard]] int64_t weight_macs() const override;

 private:
  struct Saved;

  [[nodiscard]] at::Tensor router_input(const at::Tensor& x, const BlockContext& block) const;

  int64_t hidden_;
  Norm before_mlp_;
  Mlp mlp_;
  Norm after_mlp_;
  Norm before_router_;
  Norm before_experts_;
  RoutedExperts experts_;
  Norm after_experts_;
};

}  // namespace prefopt
