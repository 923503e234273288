#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <thread>

#include "train/dist/world.h"

namespace prefopt {

/// Numbers the attempts that meet at torchrun's store, so that none reads an earlier attempt's keys. The
/// agents' restart counts cannot be used, since each agent counts only some restarts.
///
/// Rank 0 takes the next number. Every other rank takes a fresh ticket, and rank 0 answers with the number.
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
