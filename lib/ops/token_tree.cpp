#include "ops/token_tree.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>

#include <algorithm>

namespace prefopt::ops {

TokenTree::TokenTree(at::Tensor its_previous, int64_t sequences, int64_t chunk_size)
    : previous(std::move(its_previous)) {
  const int64_t tokens = previous.size(0);
  const at::Tensor numbers = at::arange(tokens + 1, previous.options());
  const at::Tensor own = numbers.narrow(0, 0, tokens);
  const auto [parents, order] = previous.sort(std::optional(true), 0, false);
  children = order;
  first_children = at::searchsorted(parents, numbers);

  // A run of chunks starts at each root, and at each child of a token that has several.
  const at::Tensor siblings = at::constant_pad_nd(first_children.diff(), {0, 1}).index_select(0, previous);
  const at::Tensor starts_run = previous.ne(own.sub(1)).logical_or_(siblings.gt(1));
  const at::Tensor offsets = own.sub(std::get<0>(own.mul(starts_run).cummax(0))).remainder_(chunk_size);
  const at::Tensor chunk_of = offsets.eq(0).cumsum(0).sub_(1);
  places = chunk_of.mul(chunk_size).add_(offsets);

  // A tree has fewer than two runs for each leaf.
  const int64_t chunks = std::min(tokens, (tokens - 1) / chunk_size + 2 * sequences - 1);
  chunk_tokens = own.new_full({chunks * chunk_size}, tokens).index_copy_(0, places, own).view({chunks, -1});
  const at::Tensor before =
      at::constant_pad_nd(previous, {0, 1}, tokens).index_select(0, chunk_tokens.select(1, 0));
  chunk_parents = at::constant_pad_nd(chunk_of, {0, 1}, chunks).index_select(0, before);
}

TokenTree TokenTree::chain(int64_t tokens, at::Device device) {
  const at::Tensor previous = at::arange(-1, tokens - 1, at::TensorOptions(device).dtype(at::kLong));
  return {previous.remainder(tokens + 1), 1, std::min(tokens, chunk_size_for(Kernels::plain))};
}

at::Tensor with_zero_row(const at::Tensor& rows) { return at::constant_pad_nd(rows, {0, 0, 0, 1}); }

}  // namespace prefopt::ops
