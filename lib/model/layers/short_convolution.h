#pragma once

#include "model/layers/sublayer.h"

namespace prefopt {

/// LFM2's gated short convolution. The input projection gives B, C and x, and the output is the projection of
/// `C * convolution(B * x)`.
class ShortConvolution final : public Sublayer {
 public:
  ShortConvolution(Block& block, int64_t hidden, int64_t taps);

  at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                     Output output) const override;
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                    const BlockContext& block) const override;
  [[nodiscard]] at::Tensor decode(const at::Tensor& x, const BlockContext& block,
                                  const DecodingPass& pass) const override;

  [[nodiscard]] int64_t saved_elements() const override { return 3 * hidden_; }
  [[nodiscard]] ScratchBytes scratch_bytes(const Execution& execution) const override;
  [[nodiscard]] DecodingBytes decoding_bytes(const Execution& execution) const override {
    return {.per_text = taps_ * hidden_ * execution.element_bytes()};
  }
  [[nodiscard]] int64_t weight_macs() const override { return hidden_ * (4 * hidden_ + taps_); }

 private:
  struct Saved;

  [[nodiscard]] at::Tensor convolve(const at::Tensor& gated, const BlockContext& block) const;

  int64_t hidden_;
  int64_t taps_;
  ProjectionId in_;
  TensorId convolution_;
  ProjectionId out_;
};

}  // namespace prefopt
