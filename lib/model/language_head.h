#pragma once

#include "model/norm.h"
#include "model/stream_tensors.h"
#include "ops/head.h"

namespace prefopt {

/// The final norm and the vocabulary projection: from the residual stream to each text's summed log-prob.
class LanguageHead {
 public:
  struct Pass {
    at::Tensor scores;  ///< float64 [examples, columns], as StreamTensors lays them out
    at::Tensor input;   ///< [scored, hidden], before the norm
    ops::HeadPass logits;
  };

  LanguageHead() = default;
  /// A `tied` head uses the embedding's matrix.
  LanguageHead(Block& block, int64_t vocabulary, int64_t hidden, NormSpec norm, bool tied);

  /// Only the scored tokens go through the head, with at most `logits_bytes` of logits at a time.
  [[nodiscard]] Pass forward(const Residual& residual, const StreamTensors& stream, const BlockContext& block,
                             int64_t logits_bytes) const;
  /// Turns the gradient of the scores into the gradient of the residual stream, [tokens, hidden].
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_scores, Pass pass, const StreamTensors& stream,
                                    const BlockContext& block) const;
  /// The logits of the token after the last of `residual`: [vocabulary].
  [[nodiscard]] at::Tensor next_logits(const Residual& residual, const BlockContext& block) const;

  /// The most memory that a stream's forward and backward take in the head.
  [[nodiscard]] int64_t peak_bytes(const Shape& shape, const Execution& execution,
                                   int64_t logits_bytes) const;
  /// The multiply-adds of one scored token, in the forward pass.
  [[nodiscard]] int64_t weight_macs() const { return vocabulary_ * hidden_; }

 private:
  int64_t vocabulary_ = 0;
  int64_t hidden_ = 0;
  Norm norm_;
  TensorId weight_{};
};

}  // namespace prefopt
