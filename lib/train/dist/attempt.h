#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <thread>

#include "train/dist/world.h"

namespace prefopt {

/// Numbers the attempts that meet at torchrun's store, so that none reads the keys of an earlier one. The
/// agents' own counts of restarts cannot serve, since each agent counts only some of them.
///
/// Rank 0 takes the next number. Every other rank takes a ticket that no earlier attempt can have had, and
/// rank 0 answers each ticket with that number.
class Attempt {
 public:
  /// Rank 0 returns at once, and answers from a thread until all have come. The others wait for their answer.
  /// Nothing else may use this connection to the store.
  Attempt(const c10::intrusive_ptr<c10d::Store>& store, const World& world);

  /// The attempt's number, counted from 1.
  [[nodiscard]] int64_t number() const { return number_; }

 private:
  int64_t number_;
  std::jthread answerer_;
};

}  // namespace prefopt
