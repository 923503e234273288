#pragma once

#include <span>

#include "base/random.h"
#include "text/token.h"

namespace prefopt {

struct Sampling {
  double temperature = 0;  ///< 0 takes the likeliest token
  /// Nucleus sampling keeps the likeliest tokens that have this much probability, after the temperature.
  double top_p = 1;
  uint64_t seed = 42;
};

/// Chooses the tokens of one text, from logits on the host, so that a seed means the same on every device.
class TokenPicker {
 public:
  /// Each `text_key` gets its own random stream.
  TokenPicker(const Sampling& sampling, uint64_t text_key)
      : sampling_(sampling), random_(sampling.seed, Random::kDecoding + text_key % Random::kRange) {}

  /// Picks the next token. Throws a RunError if a logit is not finite.
  Token pick(std::span<const float> logits);

 private:
  Sampling sampling_;
  Random random_;
};

}  // namespace prefopt
