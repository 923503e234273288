#include "model/ops/linear/unit_tokens.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

#include "model/ops/linear/matmul.h"

namespace prefopt::ops {

UnitTokens::UnitTokens(std::vector<int64_t> counts, Kernels kernels, at::Device device)
    : counts_(std::move(counts)) {
  if (kernels != Kernels::cuda || counts_.empty()) return;
  const int64_t longest = std::ranges::max(counts_);
  if (longest * std::ssize(counts_) > kMostPadding * std::reduce(counts_.begin(), counts_.end())) return;
  const at::Tensor lengths = at::tensor(counts_).unsqueeze(1);
  const at::Tensor places = at::arange(longest);
  const at::Tensor firsts = lengths.cumsum(0).sub(lengths);
  padded_rows_ = places.minimum(lengths.sub(1)).add(firsts).flatten().to(device, at::kLong, true);
  is_padding_ = places.ge(lengths).unsqueeze(2).to(device, at::kBool, true);
}

at::Tensor UnitTokens::arrange(const at::Tensor& rows) const {
  return is_batched() ? rows.index_select(0, padded_rows_).unflatten(0, {std::ssize(counts_), -1}) : rows;
}

at::Tensor UnitTokens::arrange_masked(const at::Tensor& rows) const {
  return is_batched() ? arrange(rows).masked_fill_(is_padding_, 0) : rows;
}

void UnitTokens::add_gradient(Kernels kernels, const Weight& weight, const at::Tensor& d_out,
                              const at::Tensor& x) const {
  if (!is_per_sample()) {
    matmul_into(kernels, weight.gradient, d_out.t(), x, true);
    return;
  }
  const at::Tensor sinks = weight.per_sample_gradients(std::ssize(counts_));
  if (is_batched()) {
    add_batched_products(sinks, d_out.transpose(1, 2), x);
    return;
  }
  for (int64_t unit = 0, first = 0; const int64_t count : counts_) {
    matmul_into(kernels, sinks[unit++], d_out.narrow(0, first, count).t(), x.narrow(0, first, count), true);
    first += count;
  }
}

}  // namespace prefopt::ops
