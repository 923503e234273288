#pragma once

#include "data/stream.h"
#include "model/decoder.h"

namespace prefopt {

/// What a run gives up when a step runs out of memory despite its plan. Every rank takes the same measures,
/// and keeps them from then on.
class MemoryFallback {
 public:
  /// `longest_rows` is the most that a micro-batch has now. `host_bytes` is what the tensors of a step may
  /// take of the host's memory.
  MemoryFallback(Collator& collator, Decoder& decoder, int64_t longest_rows, int64_t host_bytes)
      : collator_(collator), decoder_(decoder), rows_(longest_rows), host_bytes_(host_bytes) {}

  [[nodiscard]] int64_t host_bytes() const { return host_bytes_; }
  [[nodiscard]] int64_t retries() const { return retries_; }

  /// Makes the pieces smaller, and tells how. Nothing if this step has already been redone in the smallest.
  std::optional<std::string> give_way(int64_t step);

 private:
  Collator& collator_;
  Decoder& decoder_;
  int64_t rows_;
  int64_t host_bytes_;
  int64_t retries_ = 0;
  int64_t step_in_smallest_ = 0;
};

}  // namespace prefopt
