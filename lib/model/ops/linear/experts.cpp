#include "model/ops/linear/experts.h"

#include "model/ops/linear/grouped_matmul.h"
#include "model/ops/linear/low_rank.h"
#include "model/ops/linear/matmul.h"

namespace prefopt::ops {
namespace {

enum class Direction : uint8_t { forward, backward };

/// Multiplies by the experts' own weights, without LoRA. A quantised expert is decoded only if it has rows.
/// The CUDA kernel decodes many experts at once. Otherwise each is decoded just before its GEMM.
at::Tensor apply_weights(Kernels kernels, const at::Tensor& x, const Projection& projection,
                         const Routing& routing, Direction direction) {
  const auto oriented = [&](const at::Tensor& weight) {
    return direction == Direction::forward ? weight.mT() : weight;
  };
  const std::span parts(projection.parts);
  if (parts.empty()) return grouped_matmul(kernels, x, oriented(projection.weight.value), routing);
  const int64_t at_once = std::get<QuantizedMatrix>(parts[0]).format.decoded_at_once(routing.experts());
  if (kernels == Kernels::cuda && at_once == routing.experts())
    return grouped_matmul(kernels, x, oriented(decode_experts(parts, routing.first_rows(), x)), routing);

  const size_t each = parts.size() / routing.experts();
  const int64_t width = direction == Direction::forward ? rows_in(parts.first(each))
                                                        : std::get<QuantizedMatrix>(parts[0]).columns;
  at::Tensor out = x.new_empty({x.size(0), width});
  if (kernels == Kernels::cuda) {
    for (int64_t first = 0; first < routing.experts(); first += at_once) {
      const int64_t count = std::min(at_once, routing.experts() - first);
      const at::Tensor weights = decode_experts(parts.subspan(first * each, count * each),
                                                routing.first_rows().narrow(0, first, count + 1), x);
      multiply_some_experts(out, x, oriented(weights), routing, first);
    }
    return out;
  }
  for_experts(kernels, x, routing, x.size(1) * width, [&](const ExpertRows& rows) {
    matmul_into(kernels, rows(out), rows(x),
                oriented(decode_weight(kernels, parts.subspan(rows.expert * each, each), x)), false);
  });
  return out;
}

/// The factors of a projection of experts, as low_rank.h takes them.
struct ExpertFactors {
  Kernels kernels;
  const LowRank& update;
  const Routing& routing;
  at::Tensor down = update.down.value.unflatten(0, {routing.experts(), -1});
  at::Tensor stacked_up = up_by_expert(update.ups.front().weight.value, routing.experts()).contiguous();

  [[nodiscard]] const at::Tensor& up(size_t /*module*/) const { return stacked_up; }
  void multiply(const at::Tensor& out, const at::Tensor& x, const at::Tensor& matrices, bool accumulate,
                double scale) const {
    grouped_matmul_into(kernels, out, x, matrices, routing, accumulate, scale);
  }
  void add_down_gradient(const at::Tensor& d_out, const at::Tensor& x) const {
    add_grouped_gradients(kernels, update.down.gradient.view_as(down), d_out, x, routing);
  }
  void add_up_gradient(size_t module, const at::Tensor& d_out, const at::Tensor& x) const {
    const at::Tensor& gradient = update.ups[module].weight.gradient;
    const at::Tensor stacked = gradient.new_zeros(stacked_up.sizes());
    add_grouped_gradients(kernels, stacked, d_out, x, routing);
    up_by_expert(gradient, routing.experts()).add_(stacked);
  }
};

}  // namespace

at::Tensor expert_linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                         const Routing& routing, Bottlenecks* kept) {
  at::Tensor out = apply_weights(kernels, x, projection, routing, Direction::forward);
  for (const LowRank& update : projection.updates) {
    const at::Tensor bottleneck = low_rank::forward(ExpertFactors{kernels, update, routing}, x, out, true);
    if (kept != nullptr) kept->push_back(bottleneck);
  }
  return out;
}

at::Tensor expert_linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                                  const Projection& projection, const Routing& routing,
                                  const Bottlenecks& kept) {
  if (projection.weight.gradient.defined())
    add_grouped_gradients(kernels, projection.weight.gradient, d_out, x, routing);
  at::Tensor d_x = apply_weights(kernels, d_out, projection, routing, Direction::backward);
  for (size_t index = 0; index < projection.updates.size(); ++index) {
    low_rank::backward(ExpertFactors{kernels, projection.updates[index], routing}, d_out, x,
                       kept.empty() ? at::Tensor() : kept[index], d_x, true);
  }
  return d_x;
}

}  // namespace prefopt::ops
