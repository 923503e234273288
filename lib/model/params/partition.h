#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "config/choices.h"
#include "model/params/layout.h"

namespace prefopt {

/// A rank's place among the ranks that train one model.
struct ShardSpec {
  int rank = 0;
  int ranks = 1;
  bool sharded = false;   ///< whether ZeRO-1 shards the master weights and the moments; otherwise DDP
  bool is_full = false;   ///< whether ZeRO-3 shards the weights and the gradients too
  bool offloads = false;  ///< whether the master weights and the moments are in the host's memory

  [[nodiscard]] Shard mode() const {
    return is_full ? Shard::full : sharded ? Shard::optimizer : Shard::none;
  }
  [[nodiscard]] Offload offload() const { return offloads ? Offload::optimizer : Offload::none; }
  /// The number that each block's size must be a multiple of.
  [[nodiscard]] int64_t block_multiple() const { return (is_full ? ranks : 1) * kAlignment; }
};

/// Elements `[begin, begin + size)` of a flat buffer, which lie at `own` in their rank's shard.
struct Slice {
  int64_t begin;
  int64_t size;
  int64_t own;
};

/// The division of a flat buffer into buckets for collectives, and into the slices that the ranks own.
///
/// Under ZeRO-1 a rank owns an equal slice of every bucket, so that each bucket can be reduce-scattered as
/// soon as the backward has passed it. A rank's shard is its slices, one after the other. Under DDP every
/// rank owns everything. Under ZeRO-3 the buckets are the layout's blocks.
class Partition {
 public:
  Partition(int64_t elements, ShardSpec sharding);
  /// The layout must be placed for ShardSpec::block_multiple().
  Partition(const Layout& layout, ShardSpec sharding);

  /// The partition of a buffer that has one value for each `block_size` elements, which must divide
  /// kAlignment.
  [[nodiscard]] Partition by_blocks(int64_t block_size) const;

  [[nodiscard]] const ShardSpec& sharding() const { return sharding_; }
  /// The elements of a whole buffer, which is padded to equal slices.
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t shard_size() const { return size_ / owners_; }
  /// The elements of a bucket. The last bucket may be shorter.
  [[nodiscard]] int64_t bucket_size() const { return bucket_; }

  /// The slices that a rank owns of the elements `[begin, end)`, in order.
  [[nodiscard]] std::vector<Slice> owned(int64_t begin, int64_t end, int rank) const;
  [[nodiscard]] std::vector<Slice> owned(int64_t begin, int64_t end) const {
    return owned(begin, end, sharding_.rank);
  }
  /// The number of elements before `end` that a rank owns.
  [[nodiscard]] int64_t owned_before(int64_t end, int rank) const;

  [[nodiscard]] bool is_whole(const at::Tensor& buffer) const { return buffer.numel() == size_; }
  /// A view of one of this rank's slices, in a whole buffer or in a shard. Undefined if `buffer` is.
  [[nodiscard]] at::Tensor view(const at::Tensor& buffer, const Slice& slice) const;

 private:
  /// The start and the end of the bucket that holds an element.
  [[nodiscard]] std::pair<int64_t, int64_t> bucket_near(int64_t element) const;
  /// A rank's slice of the bucket that holds an element.
  [[nodiscard]] Slice slice_near(int64_t element, int rank) const;

  ShardSpec sharding_;
  std::vector<int64_t> block_ends_;  ///< under ZeRO-3
  int64_t owners_;
  int64_t size_;
  int64_t bucket_;
};

}  // namespace prefopt
