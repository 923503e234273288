#include "ops/experts.h"

#include "ops/grouped_matmul.h"
#include "ops/matmul.h"

namespace prefopt::ops {
namespace {

enum class Direction : uint8_t { forward, backward };

/// Multiplies by the experts' own weights, without LoRA. A quantised expert is decoded only if it has rows:
/// by the CUDA kernel all of them at once, and otherwise each just before its GEMM.
at::Tensor through_weights(Kernels kernels, const at::Tensor& x, const Projection& projection,
                           const Routing& routing, Direction direction) {
  const auto oriented = [&](const at::Tensor& weight) {
    return direction == Direction::forward ? weight.mT() : weight;
  };
  const std::span parts(projection.parts);
  if (parts.empty()) return grouped_matmul(kernels, x, oriented(projection.weight.value), routing);
  if (kernels == Kernels::cuda)
    return grouped_matmul(kernels, x, oriented(decode_experts(parts, routing.first_rows(), x)), routing);

  const size_t each = parts.size() / routing.experts();
  const int64_t width = direction == Direction::forward ? rows_in(parts.first(each))
                                                        : std::get<QuantizedMatrix>(parts[0]).columns;
  at::Tensor out = x.new_empty({x.size(0), width});
  for_experts(kernels, x, routing, x.size(1) * width, [&](const ExpertRows& rows) {
    matmul_into(kernels, rows(out), rows(x),
                oriented(decode_weight(kernels, parts.subspan(rows.expert * each, each), x)), false);
  });
  return out;
}

/// The LoRA update of a projection of experts, with each factor as [experts, ...].
struct ExpertUpdate {
  ExpertUpdate(const LowRank& update, int64_t experts)
      : down(update.down.value.unflatten(0, {experts, -1})),
        up(up_by_expert(update.ups.front().weight.value, experts).contiguous()),
        scale(update.scale) {}

  [[nodiscard]] at::Tensor bottleneck(Kernels kernels, const at::Tensor& x, const Routing& routing) const {
    return grouped_matmul(kernels, x, down.mT(), routing, scale);
  }

  at::Tensor down;
  at::Tensor up;
  double scale;
};

}  // namespace

at::Tensor expert_linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                         const Routing& routing, Bottlenecks* kept) {
  at::Tensor out = through_weights(kernels, x, projection, routing, Direction::forward);
  for (const LowRank& stored : projection.updates) {
    const ExpertUpdate update(stored, routing.experts());
    const at::Tensor bottleneck = update.bottleneck(kernels, x, routing);
    grouped_matmul_into(kernels, out, bottleneck, update.up.mT(), routing, true);
    if (kept != nullptr) kept->push_back(bottleneck);
  }
  return out;
}

at::Tensor expert_linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                                  const Projection& projection, const Routing& routing,
                                  const Bottlenecks& kept) {
  if (projection.weight.gradient.defined())
    add_grouped_gradients(kernels, projection.weight.gradient, d_out, x, routing);
  at::Tensor d_x = through_weights(kernels, d_out, projection, routing, Direction::backward);
  for (size_t index = 0; index < projection.updates.size(); ++index) {
    const LowRank& stored = projection.updates[index];
    const ExpertUpdate update(stored, routing.experts());
    const at::Tensor d_down = stored.down.gradient.view_as(update.down);
    const at::Tensor d_up = d_down.new_zeros(update.up.sizes());
    add_grouped_gradients(kernels, d_up, d_out,
                          kept.empty() ? update.bottleneck(kernels, x, routing) : kept[index], routing);
    up_by_expert(stored.ups.front().weight.gradient, routing.experts()).add_(d_up);

    const at::Tensor d_product = grouped_matmul(kernels, d_out, update.up, routing, update.scale);
    add_grouped_gradients(kernels, d_down, d_product, x, routing);
    grouped_matmul_into(kernels, d_x, d_product, update.down, routing, true);
  }
  return d_x;
}

}  // namespace prefopt::ops
