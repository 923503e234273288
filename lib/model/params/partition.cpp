#include "model/params/partition.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace prefopt {
namespace {

/// There are enough buckets to overlap with the backward, each no longer than a network needs for full rate.
constexpr int64_t kFewestBuckets = 8;
constexpr int64_t kLongestBucket = int64_t{1} << 24;

}  // namespace

Partition::Partition(int64_t elements, ShardSpec sharding)
    : sharding_(sharding),
      owners_(sharding.sharded ? sharding.ranks : 1),
      size_(round_up(elements, owners_ * kAlignment)),
      bucket_(round_up(std::min(size_ / kFewestBuckets, kLongestBucket), owners_ * kAlignment)) {}

Partition::Partition(const Layout& layout, ShardSpec sharding) : Partition(layout.size(), sharding) {
  for (size_t block = 0; sharding.is_full && block < layout.blocks(); ++block)
    block_ends_.push_back(layout.block_offset(block + 1));
}

Partition Partition::by_blocks(int64_t block_size) const {
  Partition coarse = *this;
  coarse.size_ /= block_size;
  coarse.bucket_ /= block_size;
  for (int64_t& end : coarse.block_ends_) end /= block_size;
  return coarse;
}

std::pair<int64_t, int64_t> Partition::bucket_near(int64_t element) const {
  if (owners_ == 1) return {0, size_};
  if (block_ends_.empty())
    return {element / bucket_ * bucket_, std::min((element / bucket_ + 1) * bucket_, size_)};
  const auto end = std::ranges::upper_bound(block_ends_, std::min(element, size_ - 1));
  return {end == block_ends_.begin() ? 0 : end[-1], *end};
}

Slice Partition::slice_near(int64_t element, int rank) const {
  const auto [start, end] = bucket_near(element);
  const int64_t size = (end - start) / owners_;
  if (owners_ == 1) rank = 0;
  return {start + rank * size, size, start / owners_};
}

int64_t Partition::owned_before(int64_t end, int rank) const {
  const Slice slice = slice_near(end, rank);
  return slice.own + std::clamp<int64_t>(end - slice.begin, 0, slice.size);
}

std::vector<Slice> Partition::owned(int64_t begin, int64_t end, int rank) const {
  std::vector<Slice> slices;
  for (int64_t start = begin; start < std::min(end, size_); start = bucket_near(start).second) {
    const Slice slice = slice_near(start, rank);
    const int64_t first = std::max(begin, slice.begin);
    const int64_t last = std::min(end, slice.begin + slice.size);
    if (first < last) slices.push_back({first, last - first, slice.own + first - slice.begin});
  }
  return slices;
}

at::Tensor Partition::view(const at::Tensor& buffer, const Slice& slice) const {
  return buffer.defined() ? buffer.narrow(0, is_whole(buffer) ? slice.begin : slice.own, slice.size) : buffer;
}

}  // namespace prefopt
