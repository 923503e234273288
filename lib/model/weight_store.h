#pragma once

#include "model/adapter/adapter.h"

namespace prefopt {

/// Lends a model's weights a block at a time. Nothing else in the forward or backward pass knows where they
/// live or how they are stored. Under ZeRO-3 a layer's lease is valid until the next layer is borrowed.
/// Otherwise a lease costs nothing.
class WeightStore {
 public:
  /// `adapter` may be null.
  WeightStore(const ModelSpec& spec, const Parameters& base, const Adapter* adapter);

  /// Announces a pass. A forward borrows the layers first to last, and a backward then last to first.
  void begin(WeightGatherer::Pass pass) const {
    if (gatherer_) gatherer_->begin(pass);
  }
  /// Borrows the weights of one of ModelSpec::blocks.
  [[nodiscard]] Lease acquire(size_t block) const {
    if (gatherer_ && block > 0 && block + 1 < blocks_.size()) gatherer_->advance(block);
    return blocks_[block];
  }
  /// The ZeRO-3 gatherer. Null unless the weights are fully sharded.
  [[nodiscard]] WeightGatherer* gatherer() const { return gatherer_.get(); }

 private:
  std::vector<Lease> blocks_;
  std::shared_ptr<WeightGatherer> gatherer_;
};

}  // namespace prefopt
