#include "params/partition.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "params/layout.h"

namespace prefopt {
namespace {

/// Enough buckets to overlap with the backward, and none longer than a network needs to reach its full rate.
constexpr int64_t kFewestBuckets = 8;
constexpr int64_t kLongestBucket = int64_t{1} << 24;

}  // namespace

Partition::Partition(int64_t elements, ShardSpec sharding)
    : sharding_(sharding),
      owners_(sharding.sharded ? sharding.ranks : 1),
      size_(round_up(elements, owners_ * kAlignment)),
      bucket_(round_up(std::min(size_ / kFewestBuckets, kLongestBucket), owners_ * kAlignment)) {}

Slice Partition::slice_near(int64_t element, int rank) const {
  if (owners_ == 1) return {0, size_, 0};
  const int64_t start = element / bucket_ * bucket_;
  const int64_t size = std::min(bucket_, size_ - start) / owners_;
  return {start + rank * size, size, start / owners_};
}

int64_t Partition::owned_before(int64_t end, int rank) const {
  const Slice slice = slice_near(end, rank);
  return slice.own + std::clamp<int64_t>(end - slice.begin, 0, slice.size);
}

std::vector<Slice> Partition::owned(int64_t begin, int64_t end, int rank) const {
  std::vector<Slice> slices;
  for (int64_t start = begin / bucket_ * bucket_; start < end; start += owners_ == 1 ? size_ : bucket_) {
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
