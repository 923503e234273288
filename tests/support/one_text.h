#pragma once

#include <numeric>

#include "model/decoder.h"

namespace prefopt::test {

/// A text that is decoded alone, in a KV cache of its own.
struct OneText {
  static constexpr int64_t kRows = 512;

  OneText() { std::iota(text.places.begin(), text.places.end(), 0); }

  at::Tensor next_logits(const Decoder& decoder, TokenSpan tokens) {
    return decoder.next_logits(std::array{Continuation{&text, tokens}}, cache)[0];
  }

  DecodingCache cache{kRows, 3};
  DecodedText text{std::vector<int64_t>(kRows)};
};

}  // namespace prefopt::test
