#pragma once

#include <ATen/ops/stack.h>

#include "model/stream_tensors.h"

namespace prefopt {

/// The policy's differentiable score for each scored token of each text in a micro-batch.
struct TokenScores {
  /// `predictions` is the head's output. Texts with a shared prefix each get a copy of its predictions.
  TokenScores(const at::Tensor& predictions, const StreamTensors& its_stream)
      : stream(its_stream), values(predictions.to(at::kDouble).index_select(0, stream.predictions)) {}

  /// Sums `by_token` over each text, weighted by the token weights. Returns float64 [examples, columns].
  [[nodiscard]] at::Tensor sum_by_text(const at::Tensor& by_token) const {
    const int64_t cells = stream.counts.numel();
    return stream.counts.new_zeros({cells + 1})
        .index_add_(0, stream.cells, by_token.mul(stream.token_weights))
        .narrow(0, 0, cells)
        .view_as(stream.counts);
  }
  /// Each text's summed log-prob, or its reward.
  [[nodiscard]] at::Tensor sums() const { return sum_by_text(values); }
  /// Beside a teacher, each example's sum of each figure of ops::divergence(): [examples, figures].
  [[nodiscard]] at::Tensor sum_figures() const {
    std::vector<at::Tensor> figures;
    for (const at::Tensor& figure : values.unbind(1)) figures.push_back(sum_by_text(figure).sum(1));
    return at::stack(figures, 1);
  }

  const StreamTensors& stream;  ///< holds the per-token columns, in the order of `values`
  at::Tensor values;            ///< float64 [terms], or beside a teacher [terms, figures]
};

}  // namespace prefopt
