#pragma once

#include "model/params/parameters.h"
#include "train/dist/group.h"

namespace prefopt {

/// Sums the ranks' gradients once per step, from the last bucket to the first, and keeps their weights equal.
/// DDP all-reduces each bucket. ZeRO-1 reduce-scatters it, and all-gathers the updated weights. ZeRO-3
/// reduces the layers in every backward, which leaves only the embedding and the head.
class Reducer {
 public:
  Reducer(Group& group, const Parameters& parameters);

  /// Starts to reduce the buckets that lie wholly in `block` and later ones. Only for a step's last backward.
  void block_done(size_t block);
  /// Reduces the remaining buckets, and waits. On an idle rank, all buckets remain.
  void finish();
  /// Gives every rank the slices that the other ranks have updated.
  void all_gather_weights();

  [[nodiscard]] bool is_sharded() const { return partition_.sharding().sharded; }

 private:
  void begin_from(int64_t element);
  /// The bucket that starts at `begin`, and this rank's slice of it.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> bucket_of(const at::Tensor& buffer, int64_t begin) const;

  Group& group_;
  const Parameters& parameters_;
  const Partition& partition_;
  int64_t begun_from_;  ///< the start of the bucket that was last begun
  Collective latest_;
};

/// A collective. Returns this rank's rows of a parameter, flattened, from a whole or sharded buffer. Rank r
/// gets the rows from `first_rows[r]` to `first_rows[r + 1]`. Each element moves at most once.
at::Tensor take_rows(Group& group, const Partition& partition, const at::Tensor& buffer,
                     const Parameter& parameter, std::span<const int64_t> first_rows);

}  // namespace prefopt
