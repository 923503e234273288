#pragma once

#include "model/stream_tensors.h"

namespace prefopt {

/// The policy's score of each scored token of each text in a micro-batch. Autograd can differentiate through
/// it.
struct TokenScores {
  /// `predictions` is the head's output. Texts that begin alike each get a copy of the predictions that they
  /// share.
  TokenScores(const at::Tensor& predictions, const StreamTensors& its_stream)
      : stream(its_stream), values(predictions.to(at::kDouble).index_select(0, stream.predictions)) {}

  /// Adds up one value for each token, times the token's weight. The result is float64 [examples, columns].
  [[nodiscard]] at::Tensor sum_by_text(const at::Tensor& by_token) const {
    const int64_t cells = stream.counts.numel();
    return stream.counts.new_zeros({cells + 1})
        .index_add_(0, stream.cells, by_token.mul(stream.token_weights))
        .narrow(0, 0, cells)
        .view_as(stream.counts);
  }
  /// Each text's summed log-prob, or its reward.
  [[nodiscard]] at::Tensor sums() const { return sum_by_text(values); }

  const StreamTensors& stream;  ///< has the tokens' columns, in the order of `values`
  at::Tensor values;            ///< float64 [terms]
};

}  // namespace prefopt
