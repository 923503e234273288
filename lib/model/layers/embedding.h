#pragma once

#include <optional>

#include "model/layers/norm.h"

namespace prefopt {

/// A table with a row for each token id.
struct EmbeddingTable {
  [[nodiscard]] at::Tensor look_up(const at::Tensor& tokens, const BlockContext& block) const;
  /// Adds each token's row of `d_rows`, which it may overwrite, to the table's gradient.
  void backward(const at::Tensor& d_rows, const at::Tensor& tokens, const BlockContext& block) const;

  TensorId weight{};
  double scale = 1;
  /// The padding token, whose row gets no gradient, as in transformers.
  std::optional<int64_t> padding_token{};
};

/// Gemma 4's inputs for each layer: a second table, mixed with a projection of the first one's rows.
struct PerLayerEmbedding {
  EmbeddingTable table;
  ProjectionId projection;
  Norm norm;
  int64_t width;  ///< the width of one layer's input
};

/// Turns token ids into the start of the residual stream. Per-layer inputs go to their CrossLayerState.
struct Embedding : EmbeddingTable {
  [[nodiscard]] Residual forward(const at::Tensor& tokens, const BlockContext& block) const;
  /// Runs the backward of forward(). It may overwrite `d_stream`.
  void backward_from(const at::Tensor& d_stream, const at::Tensor& tokens, const BlockContext& block) const;

  std::optional<PerLayerEmbedding> per_layer{};
};

}  // namespace prefopt
