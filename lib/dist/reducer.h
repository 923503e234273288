#pragma once

#include "dist/group.h"
#include "params/parameters.h"

namespace prefopt {

/// Sums the ranks' gradients once in a step, a bucket at a time from the last to the first, and keeps their
/// weights equal. With sharding, a rank receives only the sums of its own slices.
class Reducer {
 public:
  Reducer(Group& group, const Parameters& parameters, int64_t layers);

  /// For the step's last backward: starts on the buckets that nothing from here on adds to.
  void layer_done(int64_t layer) { begin_from(complete_from_[layer]); }
  /// Starts on the others, which for a rank with no pairs are all, and waits.
  void finish();
  /// After the update: gives every rank the slices that the others have updated.
  void share_weights();

  [[nodiscard]] bool is_sharded() const { return partition_.sharing().sharded; }

 private:
  void begin_from(int64_t element);
  /// The bucket that starts at `begin`, and this rank's slice of it.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> bucket_of(const at::Tensor& buffer, int64_t begin) const;

  Group& group_;
  const Parameters& parameters_;
  const Partition& partition_;
  std::vector<int64_t>
      complete_from_;  ///< by layer: once it is done, so is every gradient from this element on
  int64_t begun_from_;
};

/// A rank's rows of a parameter, flat, from a buffer that is whole or sharded. Rank r gets the rows from
/// `first_rows[r]` to `first_rows[r + 1]`. It is a collective, in which each element moves once at most.
at::Tensor take_rows(Group& group, const Partition& partition, const at::Tensor& buffer,
                     const Parameter& parameter, std::span<const int64_t> first_rows);

}  // namespace prefopt
