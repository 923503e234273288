#include "model/layers/embedding.h"

#include <cmath>
#include <numbers>

namespace prefopt {
namespace {

/// The factor on each of the two terms of a per-layer input.
constexpr double kShareOfEachTerm = 1 / std::numbers::sqrt2;

/// The projected term before its norm: [tokens * layers, width].
at::Tensor project_for_layers(const PerLayerEmbedding& per_layer, const at::Tensor& rows,
                              const BlockContext& block) {
  return block.linear(per_layer.projection, rows).div_(std::sqrt(rows.size(1))).view({-1, per_layer.width});
}

}  // namespace

at::Tensor EmbeddingTable::look_up(const at::Tensor& tokens, const BlockContext& block) const {
  at::Tensor rows = ops::gather_rows(block.stream.kernels, block[weight].value, tokens);
  if (scale != 1) rows.mul_(scale);
  return rows;
}

void EmbeddingTable::backward(const at::Tensor& d_rows, const at::Tensor& tokens,
                              const BlockContext& block) const {
  const at::Tensor& gradient = block[weight].gradient;
  if (!gradient.defined()) return;
  if (padding_token) d_rows.masked_fill_(tokens.eq(*padding_token).unsqueeze(1), 0);
  gradient.index_add_(0, tokens, d_rows.to(at::kFloat), scale);
}

Residual Embedding::forward(const at::Tensor& tokens, const BlockContext& block) const {
  const at::Tensor rows = look_up(tokens, block);
  if (per_layer) {
    const at::Tensor projected = per_layer->norm.apply(project_for_layers(*per_layer, rows, block), block);
    block.stream.cross_layer[CrossLayerState::Id::per_layer_inputs].value =
        projected.view({rows.size(0), -1})
            .add_(per_layer->table.look_up(tokens, block))
            .mul_(kShareOfEachTerm);
  }
  return {rows, {}};
}

void Embedding::backward_from(const at::Tensor& d_stream, const at::Tensor& tokens,
                              const BlockContext& block) const {
  if (per_layer) {
    const at::Tensor d_term =
        std::exchange(block.stream.cross_layer.at(CrossLayerState::Id::per_layer_inputs), {})
            .gradient.mul_(kShareOfEachTerm)
            .to(d_stream.scalar_type());
    const at::Tensor rows = look_up(tokens, block);
    const at::Tensor d_projected = per_layer->norm.backward(
        d_term.view({-1, per_layer->width}), project_for_layers(*per_layer, rows, block), block);
    d_stream.add_(block.linear_backward(per_layer->projection,
                                        d_projected.view_as(d_term).div_(std::sqrt(rows.size(1))), rows, {}));
    per_layer->table.backward(d_term, tokens, block);
  }
  backward(d_stream, tokens, block);
}

}  // namespace prefopt
