#pragma once

#include <cstddef>
#include <cstdint>

namespace prefopt {

/// The interface through which the model gathers weights and reduces gradients under ZeRO-3. Each call is
/// part of a collective. A rank may run or abandon any number of passes, as long as every rank calls serve()
/// before any other collective.
class WeightGatherer {
 public:
  enum class Pass : uint8_t { none, forward, forward_and_backward };

  WeightGatherer() = default;
  WeightGatherer(const WeightGatherer&) = delete;
  WeightGatherer& operator=(const WeightGatherer&) = delete;
  virtual ~WeightGatherer() = default;

  virtual void begin(Pass pass) = 0;
  /// Waits for the weights of `block`, the pass's next layer. They stay valid until the next call.
  virtual void advance(size_t block) = 0;
  /// Takes part in the other ranks' passes until none has any more.
  virtual void serve() = 0;

  /// Adds the gradients of the embedding and the head to the shards. Call it after a step's passes.
  virtual void reduce_resident() = 0;
  /// Gathers the embedding and the head, and drops any gathered layers. Call it after the shards change.
  virtual void gather_resident() = 0;
};

}  // namespace prefopt
