#pragma once

#include <cstdint>
#include <span>
#include <utility>

namespace prefopt {

/// SplitMix64. The standard library's shuffle and distributions differ between implementations, and a seed
/// must give the same run everywhere. Not for secrets.
class Random {
 public:
  /// Values of `purpose`, each the start of a range. They lie above every epoch number, which shuffles use.
  static constexpr uint64_t kRange = uint64_t{1} << 60;
  static constexpr uint64_t kAdapter = uint64_t{1} << 60;
  static constexpr uint64_t kDropout = uint64_t{2} << 60;
  static constexpr uint64_t kSample = uint64_t{3} << 60;
  static constexpr uint64_t kDecoding = uint64_t{4} << 60;
  static constexpr uint64_t kRewardHead = uint64_t{5} << 60;
  static constexpr uint64_t kEpisodes = uint64_t{6} << 60;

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

  /// A random integer in [0, bound). The modulo's bias is below 2^-32 for any size met here.
  uint64_t below(uint64_t bound) { return next() % bound; }
  /// A random number in [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  template <class T>
  void shuffle(std::span<T> items) {
    for (size_t size = items.size(); size > 1; --size) std::swap(items[size - 1], items[below(size)]);
  }

 private:
  uint64_t state_;
};

inline uint64_t dropout_salt(uint64_t seed, int64_t step) {
  return Random(seed, Random::kDropout + step).next();
}

}  // namespace prefopt
