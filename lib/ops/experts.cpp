#include "ops/experts.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/searchsorted.h>

#include "ops/cpu/launch.h"
#include "ops/matmul.h"

namespace prefopt::ops {
namespace {

/// One expert's rows.
struct ExpertRows {
  int64_t expert;
  int64_t first;
  int64_t count;

  at::Tensor operator()(const at::Tensor& rows) const { return rows.narrow(0, first, count); }
};

/// Calls `body` for each expert that has rows. `macs` is what it takes for one row.
template <class Body>
void for_experts(Kernels kernels, const at::Tensor& x, const Routing& routing, int64_t macs,
                 const Body& body) {
  const TimedOp timed("GEMM", 2 * static_cast<double>(x.size(0) * macs));
  const std::vector<int64_t>& first_rows = routing.first_rows();
  std::vector<ExpertRows> groups;
  for (int64_t expert = 0; expert + 1 < std::ssize(first_rows); ++expert) {
    if (const int64_t count = first_rows[expert + 1] - first_rows[expert]; count > 0)
      groups.push_back({expert, first_rows[expert], count});
  }
  std::ranges::stable_sort(groups, std::greater(), &ExpertRows::count);
  // Small GEMMs run faster side by side than each on all threads, unless one would keep the others waiting.
  auto small = groups.begin();
  const bool shares_out = kernels == Kernels::cpu && x.scalar_type() == at::kFloat;
  for (; small != groups.end() && (!shares_out || 2 * small->count * at::get_num_threads() > x.size(0));
       ++small)
    body(*small);
  cpu::for_each_in_turn(groups.end() - small, [&](int64_t index) { body(small[index]); });
}

/// The weights of a projection of experts.
struct ExpertWeights {
  [[nodiscard]] std::span<const WeightPart> parts_of(int64_t expert) const {
    const size_t each = projection.parts.size() / experts;
    return std::span(projection.parts).subspan(expert * each, each);
  }
  [[nodiscard]] int64_t outputs() const {
    return projection.parts.empty() ? projection.weight.value.size(1) : rows_in(parts_of(0));
  }
  /// A quantised expert is decoded only when it has rows.
  [[nodiscard]] at::Tensor of(Kernels kernels, int64_t expert, const at::Tensor& like) const {
    return projection.parts.empty() ? projection.weight.value[expert]
                                    : decode_weight(kernels, parts_of(expert), like);
  }

  const Projection& projection;
  int64_t experts;
};

/// The LoRA update of a projection of experts, with each factor as [experts, ...].
struct ExpertUpdate {
  ExpertUpdate(const LowRank& update, int64_t experts, const at::Tensor& x)
      : down(update.down.value.unflatten(0, {experts, -1})),
        up(up_by_expert(update.ups.front().weight.value, experts).contiguous()),
        scale(update.scale),
        bottleneck(x.new_empty({x.size(0), down.size(1)})) {}

  /// Fills an expert's rows of the bottleneck, and returns them.
  [[nodiscard]] at::Tensor narrow(Kernels kernels, const ExpertRows& rows, const at::Tensor& x) const {
    matmul_into(kernels, rows(bottleneck), rows(x), down[rows.expert].t(), false, scale);
    return rows(bottleneck);
  }
  [[nodiscard]] int64_t macs() const { return down[0].numel() + up[0].numel(); }

  at::Tensor down;
  at::Tensor up;
  double scale;
  at::Tensor bottleneck;
};

}  // namespace

Routing::Routing(at::Tensor choices, int64_t experts) : choices_(std::move(choices)) {
  const TimedOp timed("routing");
  const auto [sorted, order] = choices_.view(-1).sort(std::optional(true), 0, false);
  order_ = order;
  rows_ = order.new_empty(order.sizes()).index_copy_(0, order, at::arange(order.size(0), order.options()));
  const at::Tensor firsts = at::searchsorted(sorted, at::arange(experts + 1, order.options())).cpu();
  first_rows_.assign(raw<int64_t>(firsts), raw<int64_t>(firsts) + firsts.numel());
}

at::Tensor Routing::spread(const at::Tensor& x) const {
  const TimedOp timed("routing");
  return x.index_select(0, order_.floor_divide(choices_.size(1)));
}

at::Tensor Routing::collect(const at::Tensor& rows) const {
  const TimedOp timed("routing");
  return std::get<0>(
      at::embedding_bag(rows, rows_, at::arange(0, rows_.size(0), choices_.size(1), rows_.options())));
}

at::Tensor Routing::by_row(const at::Tensor& numbers) const {
  return numbers.reshape({-1, 1}).index_select(0, order_);
}

at::Tensor Routing::by_choice(const at::Tensor& numbers) const {
  return numbers.index_select(0, rows_).view(choices_.sizes());
}

at::Tensor expert_linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                         const Routing& routing) {
  const ExpertWeights weights{projection, routing.experts()};
  at::Tensor out = x.new_empty({x.size(0), weights.outputs()});
  for_experts(kernels, x, routing, x.size(1) * out.size(1), [&](const ExpertRows& rows) {
    matmul_into(kernels, rows(out), rows(x), weights.of(kernels, rows.expert, x).t(), false);
  });
  for (const LowRank& stored : projection.updates) {
    const ExpertUpdate update(stored, routing.experts(), x);
    for_experts(kernels, x, routing, update.macs(), [&](const ExpertRows& rows) {
      matmul_into(kernels, rows(out), update.narrow(kernels, rows, x), update.up[rows.expert].t(), true);
    });
  }
  return out;
}

at::Tensor expert_linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                                  const Projection& projection, const Routing& routing) {
  const Weight& weight = projection.weight;
  const int64_t experts = routing.experts();
  const ExpertWeights weights{projection, experts};
  const bool is_trained = weight.gradient.defined();
  at::Tensor d_x = x.new_empty(x.sizes());
  for_experts(kernels, x, routing, (is_trained ? 2 : 1) * x.size(1) * d_out.size(1),
              [&](const ExpertRows& rows) {
                if (is_trained)
                  matmul_into(kernels, weight.gradient[rows.expert], rows(d_out).t(), rows(x), true);
                matmul_into(kernels, rows(d_x), rows(d_out), weights.of(kernels, rows.expert, x), false);
              });
  for (const LowRank& stored : projection.updates) {
    const ExpertUpdate update(stored, experts, x);
    const at::Tensor d_down = stored.down.gradient.view_as(update.down);
    const at::Tensor d_up = d_down.new_zeros(update.up.sizes());
    for_experts(kernels, x, routing, 2 * update.macs() + update.down[0].numel(), [&](const ExpertRows& rows) {
      matmul_into(kernels, d_up[rows.expert], rows(d_out).t(), update.narrow(kernels, rows, x), true);
      // The gradient of `x @ down^T` overwrites the bottleneck.
      const at::Tensor d_product = rows(update.bottleneck);
      matmul_into(kernels, d_product, rows(d_out), update.up[rows.expert], false, update.scale);
      matmul_into(kernels, d_down[rows.expert], d_product.t(), rows(x), true);
      matmul_into(kernels, rows(d_x), d_product, update.down[rows.expert], true);
    });
    up_by_expert(stored.ups.front().weight.gradient, experts).add_(d_up);
  }
  return d_x;
}

}  // namespace prefopt::ops
