#pragma once

#include <cstdint>
#include <span>
#include <utility>

namespace prefopt {

/// SplitMix64. The standard library's shuffle and distributions differ between implementations, and a seed
/// must give the same run everywhere. Not for secrets.
class Random {
 public:
  /// Each `purpose` gives a sequence of its own from one seed.
  Random(uint64_t seed, uint64_t purpose) : state_(seed) {
    state_ = next() ^ purpose;
    state_ = next();
  }

  uint64_t next() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  /// In [0, bound). The modulo's bias is below 2^-32 for any size met here.
  uint64_t below(uint64_t bound) { return next() % bound; }

  template <class T>
  void shuffle(std::span<T> items) {
    for (size_t size = items.size(); size > 1; --size) std::swap(items[size - 1], items[below(size)]);
  }

 private:
  uint64_t state_;
};

}  // namespace prefopt
