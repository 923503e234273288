#pragma once

#include <optional>

#include "model/norm.h"

namespace prefopt {

/// The table that turns token ids into the start of the residual stream.
struct Embedding {
  [[nodiscard]] Residual forward(const at::Tensor& tokens, const BlockContext& block) const {
    Residual residual{block[weight].value.index_select(0, tokens), {}};
    if (scale != 1) residual.stream.mul_(scale);
    return residual;
  }

  /// Adds each token's row of `d_stream`, which it may overwrite, to the table's gradient.
  void backward(const at::Tensor& d_stream, const at::Tensor& tokens, const BlockContext& block) const {
    const at::Tensor& gradient = block[weight].gradient;
    if (!gradient.defined()) return;
    if (padding_token) d_stream.masked_fill_(tokens.eq(*padding_token).unsqueeze(1), 0);
    gradient.index_add_(0, tokens, d_stream.to(at::kFloat), scale);
  }

  TensorId weight{};
  double scale = 1;
  /// As in transformers, looking up the padding token gives its row no gradient.
  std::optional<int64_t> padding_token{};
};

}  // namespace prefopt
