#pragma once

#include "model/layers/sublayer.h"
#include "model/ops/rowwise/gate.h"

namespace prefopt {

struct PerLayerInputSpec {
  int64_t hidden;
  int64_t width;
  int64_t layer;
  ops::Gate gate;
};

/// Gemma 4's third branch, in which the residual stream gates the layer's own part of the PerLayerEmbedding.
class PerLayerInput final : public Sublayer {
 public:
  PerLayerInput(Block& block, const PerLayerInputSpec& spec);

  at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                     Output output) const override;
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                    const BlockContext& block) const override;

  [[nodiscard]] int64_t saved_elements() const override;
  [[nodiscard]] ScratchBytes scratch_bytes(const Execution& execution) const override;
  [[nodiscard]] int64_t weight_macs() const override;

 private:
  struct Saved;

  [[nodiscard]] at::Tensor own_part(const at::Tensor& of_all_layers) const {
    return of_all_layers.narrow(1, spec_.layer * spec_.width, spec_.width);
  }

  PerLayerInputSpec spec_;
  ProjectionId gate_;
  ProjectionId out_;
};

}  // namespace prefopt
