#pragma once

#include <cstddef>
#include <cstdint>

namespace prefopt {

/// What moves fully sharded weights and gradients between the ranks, as the model sees it. Each call is a
/// part of a collective. A rank may run any number of passes and abandon any, as long as every rank calls
/// serve() before any other collective.
class WeightGatherer {
 public:
  enum class Pass : uint8_t { none, forward, forward_and_backward };

  WeightGatherer() = default;
  WeightGatherer(const WeightGatherer&) = delete;
  WeightGatherer& operator=(const WeightGatherer&) = delete;
  virtual ~WeightGatherer() = default;

  virtual void begin(Pass pass) = 0;
  /// Waits for the weights of the pass's next layer, which has that block. They stay until the next call.
  virtual void advance(size_t block) = 0;
  /// Takes part in the other ranks' passes until none has any more.
  virtual void serve() = 0;

  /// After a step's passes: adds the gradients of the embedding and the head to the shards.
  virtual void reduce_resident() = 0;
  /// After the shards have changed: gathers the embedding and the head, and forgets any layers.
  virtual void gather_resident() = 0;
};

}  // namespace prefopt
