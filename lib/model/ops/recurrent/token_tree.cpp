#include "model/ops/recurrent/token_tree.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

#include "model/device/transfer.h"

namespace prefopt::ops {
namespace {

/// Sorts the segments' numbers by falling `lengths`, and writes that order into one field of the records.
void write_run_order(std::vector<DeltaSegment>& segments, const std::vector<int64_t>& lengths,
                     int64_t DeltaSegment::* field) {
  std::vector<int64_t> order(segments.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t number) { return lengths[number]; });
  for (size_t index = 0; index < order.size(); ++index) segments[index].*field = order[index];
}

}  // namespace

std::vector<DeltaSegment> delta_segments(std::span<const int64_t> previous, int64_t sequences) {
  const int64_t tokens = std::ssize(previous);
  std::vector<int64_t> children(tokens + 1), segment_of(tokens + 1, -1);
  for (const int64_t token : previous) ++children[token];
  std::vector<DeltaSegment> segments;
  for (int64_t token = 0; token < tokens; ++token) {
    if (previous[token] != token - 1 || children[previous[token]] > 1)
      segments.push_back({.begin = token, .source = segment_of[previous[token]]});
    ++segments.back().length;
    segments.back().subtree_end = token + 1;
    segment_of[token] = std::ssize(segments) - 1;
  }
  TORCH_CHECK(std::ssize(segments) <= most_segments(sequences), "a tree has more leaves than sequences");
  segments.resize(most_segments(sequences));

  // The tokens from each segment's start to its farthest leaf, and from its root to its end.
  std::vector<int64_t> heights(segments.size()), depths;
  for (int64_t number = std::ssize(segments) - 1; number >= 0; --number) {
    DeltaSegment& segment = segments[number];
    heights[number] += segment.length;
    if (segment.source < 0) continue;
    DeltaSegment& parent = segments[segment.source];
    parent.target = segment.source;
    parent.subtree_end = std::max(parent.subtree_end, segment.subtree_end);
    segment.next_sibling = std::exchange(parent.first_child, number);
    heights[segment.source] = std::max(heights[segment.source], heights[number]);
  }
  for (const DeltaSegment& segment : segments)
    depths.push_back(segment.length + (segment.source < 0 ? 0 : depths[segment.source]));
  write_run_order(segments, heights, &DeltaSegment::forward_order);
  write_run_order(segments, depths, &DeltaSegment::backward_order);
  return segments;
}

TokenTree::TokenTree(at::Tensor its_previous, at::Tensor its_segments, int64_t chunk_size)
    : previous(std::move(its_previous)), segments(std::move(its_segments)) {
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

  const auto runs = static_cast<int64_t>(segments.nbytes() / sizeof(DeltaSegment));
  const int64_t chunks = std::min(tokens, (tokens - 1) / chunk_size + runs);
  chunk_tokens = own.new_full({chunks * chunk_size}, tokens).index_copy_(0, places, own).view({chunks, -1});
  const at::Tensor before =
      at::constant_pad_nd(previous, {0, 1}, tokens).index_select(0, chunk_tokens.select(1, 0));
  chunk_parents = at::constant_pad_nd(chunk_of, {0, 1}, chunks).index_select(0, before);
}

TokenTree TokenTree::upload(const std::vector<int64_t>& previous, int64_t sequences, int64_t chunk_size,
                            at::Device device) {
  const at::Tensor on_device = at::tensor(previous).to(device);
  return {on_device, prefopt::upload(delta_segments(previous, sequences), on_device), chunk_size};
}

TokenTree TokenTree::chain(int64_t tokens, at::Device device) {
  std::vector<int64_t> previous(tokens, tokens);
  std::iota(previous.begin() + 1, previous.end(), 0);
  return upload(previous, 1, std::min(tokens, chunk_size_for(Kernels::plain)), device);
}

at::Tensor with_zero_row(const at::Tensor& rows) { return at::constant_pad_nd(rows, {0, 0, 0, 1}); }

}  // namespace prefopt::ops
