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
  /// As in transformers, looking up the padding token gives its row no gradient.
  std::optional<int64_t> padding_token{};
};

/// Gemma 4's inputs for each layer: a second table, mixed with a projection of the first one's rows.
struct PerLayerEmbedding {
  EmbeddingTable table;
  ProjectionId projection;
  Norm norm;
  int64_t width;  ///< of one layer's input
};

/// From token ids to the start of the residual stream. It leaves any inputs for each layer in their
/// CrossLayerState.
struct Embedding : EmbeddingTable {
  [[nodiscard]] Residual forward(const at::Tensor& tokens, const BlockContext& block) const;
  /// It may overwrite `d_stream`.
  void backward_from(const at::Tensor& d_stream, const at::Tensor& tokens, const BlockContext& block) const;

  std::optional<PerLayerEmbedding> per_layer{};
};

}  // namespace prefopt
