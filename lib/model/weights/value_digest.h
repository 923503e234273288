#pragma once

#include <ATen/core/Tensor.h>

#include "base/crypto/hash.h"

namespace prefopt {

/// A digest of every value of a tensor, which is the same whatever type holds those values. Checkpoints and
/// adapters store it, so it must never change.
class ValueDigest {
 public:
  /// The number of values in a run. Runs are hashed in parallel.
  static constexpr int64_t kRunElements = 1 << 16;

  /// Takes the next values, flat and on the CPU. All but the last piece must hold whole runs.
  void add(const at::Tensor& piece);

  [[nodiscard]] std::string hex() const { return whole_.hex(); }
  /// The seconds spent in add() so far.
  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  Digest whole_;
  double seconds_ = 0;
};

}  // namespace prefopt
