#pragma once

#include <cstdint>

// The records that travel between the host and the kernels as plain bytes.
namespace prefopt::ops {

/// Consecutive tokens with no fork between them, for the fused delta rule. -1 stands for none.
struct DeltaSegment {
  int64_t begin = 0;
  int64_t length = 0;
  int64_t source = -1;  ///< the stored state that it starts from; in a tree, its parent's number
  int64_t target = -1;  ///< where its last state is stored; in a tree, its own number if it has children
  /// The segment to run at this record's index in each direction. The longest remaining path goes first.
  int64_t forward_order = 0;
  int64_t backward_order = 0;
  int64_t first_child = -1;
  int64_t next_sibling = -1;
  int64_t subtree_end = 0;  ///< the token after its last descendant
};

/// A token that attends to a KV cache.
struct CachedQuery {
  int64_t token;
  int64_t first_place;  ///< where its text's list of rows starts
  int64_t keys;         ///< the entries of that list up to its own
};

/// A token to pick.
struct Draw {
  int64_t row;     ///< the row of the logits
  double uniform;  ///< a random number from 0 to below 1
};

struct PickedToken {
  int32_t id;
  /// The log-prob after any temperature, and before top-p. It is a NaN if any logit is not finite.
  float log_prob;
};

}  // namespace prefopt::ops
