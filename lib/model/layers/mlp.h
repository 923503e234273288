#pragma once

#include "model/layers/sublayer.h"
#include "model/ops/rowwise/gate.h"

namespace prefopt {

struct MlpSpec {
  int64_t hidden;
  int64_t intermediate;
  ops::Gate gate;
  bool bias = false;
  std::string prefix = "mlp.";
  /// The modules of the gate and up projections, or the one that holds both.
  std::vector<std::string> gate_up{"gate_proj", "up_proj"};
  std::string down = "down_proj";
};

/// The scratch bytes of a gated activation and its backward, for each output element.
int64_t gating_bytes(const Execution& execution);

/// A gated MLP: SwiGLU, or GeGLU.
class Mlp final : public Sublayer {
 public:
  Mlp(Block& block, const MlpSpec& spec);

  at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                     Output output) const override;
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                    const BlockContext& block) const override;

  [[nodiscard]] int64_t saved_elements() const override { return 2 * spec_.intermediate; }
  [[nodiscard]] ScratchBytes scratch_bytes(const Execution& execution) const override;
  [[nodiscard]] int64_t weight_macs() const override { return 3 * spec_.hidden * spec_.intermediate; }

 private:
  struct Saved;

  MlpSpec spec_;
  ProjectionId gate_up_{};
  ProjectionId down_{};
};

}  // namespace prefopt
