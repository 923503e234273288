#pragma once

#include "model/adapter.h"

namespace prefopt {

/// Lends a model's weights a block at a time. Nothing else in the forward or backward pass knows where they
/// live or how they are stored. Every rank holds all of them here, so a lease costs nothing.
class WeightStore {
 public:
  /// `adapter` may be null.
  WeightStore(const ModelSpec& spec, const Parameters& base, const Adapter* adapter);

  /// Borrows the weights of one of ModelSpec::blocks.
  [[nodiscard]] Lease acquire(size_t block) const { return blocks_[block]; }

 private:
  std::vector<Lease> blocks_;
};

}  // namespace prefopt
