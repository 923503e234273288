#pragma once

#include "model/layers/norm.h"
#include "model/layers/sublayer.h"
#include "model/ops/recurrent/delta_rule.h"

namespace prefopt {

struct DeltaNetSpec {
  int64_t hidden;
  ops::DeltaHeads heads;
  int64_t taps;  ///< the convolution's kernel size
  double epsilon;
};

/// Qwen3.5's gated DeltaNet: a short convolution, the gated delta rule, and a gated norm.
class DeltaNet final : public Sublayer {
 public:
  DeltaNet(Block& block, const DeltaNetSpec& spec);

  at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                     Output output) const override;
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                    const BlockContext& block) const override;
  [[nodiscard]] at::Tensor decode(const at::Tensor& x, const BlockContext& block,
                                  const DecodingPass& pass) const override;

  [[nodiscard]] int64_t saved_elements() const override;
  [[nodiscard]] int64_t extra_saved_bytes(const Execution& execution) const override;
  [[nodiscard]] ScratchBytes scratch_bytes(const Execution& execution) const override;
  [[nodiscard]] DecodingBytes decoding_bytes(const Execution& execution) const override;
  [[nodiscard]] int64_t weight_macs() const override;
  [[nodiscard]] int64_t mixing_macs(int64_t length) const override;

 private:
  struct Saved;
  struct Columns;
  struct Prepared;

  [[nodiscard]] at::Tensor convolve(const Columns& projected, const BlockContext& block) const;
  /// Turns the convolution's output into the inputs of the delta rule.
  [[nodiscard]] Prepared prepare(at::Tensor mixed, const Columns& projected, const BlockContext& block) const;
  [[nodiscard]] at::Tensor gated(const at::Tensor& out, const Columns& projected,
                                 const BlockContext& block) const;
  [[nodiscard]] int64_t projected_width() const;
  [[nodiscard]] bool takes_cuda_kernel(const Execution& execution) const {
    return execution.takes_cuda_kernels() && spec_.heads.fit_cuda_kernel();
  }

  DeltaNetSpec spec_;
  ProjectionId in_;
  TensorId convolution_;
  TensorId log_rate_;   ///< `A_log`
  TensorId step_bias_;  ///< `dt_bias`
  Norm query_norm_;
  Norm key_norm_;
  TensorId out_norm_;
  ProjectionId out_;
};

}  // namespace prefopt
