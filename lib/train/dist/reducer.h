#pragma once

#include "model/params/parameters.h"
#include "train/dist/group.h"

namespace prefopt {

/// Sums the ranks' gradients once in a step, a bucket at a time from the last to the first, and keeps their
/// weights equal. DDP all-reduces each bucket. ZeRO-1 reduce-scatters it, and all-gathers the updated
/// weights. Under ZeRO-3 the layers are reduced in every backward, and only the embedding and the head are
/// left.
class Reducer {
 public:
  Reducer(Group& group, const Parameters& parameters);

  /// For a step's last backward: starts to reduce the buckets that lie wholly in that block and later ones.
  void block_done(size_t block);
  /// Reduces the remaining buckets, which for an idle rank are all, and waits.
  void finish();
  /// After the update: gives every rank the slices that the others have updated.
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

/// A rank's rows of a parameter, flat, from a buffer that is whole or sharded. Rank r gets the rows from
/// `first_rows[r]` to `first_rows[r + 1]`. It is a collective, in which each element moves once at most.
at::Tensor take_rows(Group& group, const Partition& partition, const at::Tensor& buffer,
                     const Parameter& parameter, std::span<const int64_t> first_rows);

}  // namespace prefopt
