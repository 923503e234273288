#include "model/ops/linear/routing.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/searchsorted.h>

#include "model/device/transfer.h"
#include "model/ops/dispatch.h"

namespace prefopt::ops {

Routing::Routing(Kernels kernels, at::Tensor choices, int64_t experts)
    : kernels_(kernels), choices_(std::move(choices)) {
  const TimedOp timed("routing");
  // A GPU sorts by radix, with a pass for each byte of the keys.
  const at::Tensor keys = choices_.view(-1).to(experts <= INT16_MAX ? at::kShort : at::kLong);
  const auto [sorted, order] = keys.sort(std::optional(true), 0, false);
  order_ = order;
  rows_ = order.new_empty(order.sizes()).index_copy_(0, order, at::arange(order.size(0), order.options()));
  tokens_ = order.floor_divide(choices_.size(1));
  first_rows_ = at::searchsorted(sorted, at::arange(experts + 1, keys.options()), true);
  if (kernels != Kernels::cuda) first_rows_ = download(first_rows_);
}

at::Tensor Routing::spread(const at::Tensor& x) const {
  const TimedOp timed("routing");
  return x.index_select(0, tokens_);
}

at::Tensor Routing::collect(const at::Tensor& rows) const {
  const TimedOp timed("routing");
  if (kernels_ != Kernels::cuda)
    return std::get<0>(
        at::embedding_bag(rows, rows_, at::arange(0, rows_.size(0), choices_.size(1), rows_.options())));
  at::Tensor out = rows.new_empty({choices_.size(0), rows.size(1)});
  cuda::collect_rows(context_of(rows), raw(rows), raw<int64_t>(rows_), out.size(0), choices_.size(1),
                     out.size(1), raw(out));
  return out;
}

at::Tensor Routing::by_row(const at::Tensor& numbers) const {
  return numbers.reshape({-1}).index_select(0, order_);
}

at::Tensor Routing::one_hot(const at::Tensor& like) const {
  return like.new_zeros({rows_.size(0), experts()}).scatter_(1, by_row(choices_).unsqueeze(1), 1);
}

at::Tensor Routing::by_choice(const at::Tensor& numbers) const {
  return numbers.index_select(0, rows_).view(choices_.sizes());
}

at::Tensor gather_rows(Kernels kernels, const at::Tensor& table, const at::Tensor& indices) {
  if (kernels != Kernels::cuda && table.device() == indices.device()) return table.index_select(0, indices);
  at::Tensor rows = indices.new_empty({indices.size(0), table.size(1)}, table.scalar_type());
  cuda::collect_rows(context_of(rows), raw(table), raw<int64_t>(indices), rows.size(0), 1, rows.size(1),
                     raw(rows));
  return rows;
}

}  // namespace prefopt::ops
