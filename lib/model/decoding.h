#pragma once

#include <any>
#include <map>

#include "ops/kv_cache.h"

// What decoding keeps between its passes.
namespace prefopt {

class Sublayer;

/// The keys and values of all texts that are being decoded, with a row for each token.
struct KvCache {
  int64_t rows;
  std::map<const Sublayer*, at::Tensor> layers{};  ///< each is allocated by the first pass
};

/// A text that is being decoded. A copy continues apart from it, and shares the rows and states so far.
struct DecodedText {
  std::vector<int64_t> places;  ///< the KvCache's row for each of its tokens, also for those to come
  int64_t length = 0;
  std::map<const Sublayer*, std::any>
      states{};  ///< of recurrent layers, which replace them and never edit them
};

/// The new tokens of several texts, as the sublayers see them.
struct DecodingPass {
  std::vector<DecodedText*> texts;
  std::vector<ops::CachedPiece> pieces;  ///< one for each text
  ops::CachedAttention attention;
  KvCache& cache;
};

/// The memory of decoding.
struct DecodingBytes {
  /// A prompt runs in pieces of this many tokens, which bounds the attention scores that exist at once.
  static constexpr int64_t kPieceTokens = 256;

  int64_t per_row = 0;   ///< of the KvCache
  int64_t per_text = 0;  ///< recurrent states, and logits
  // These live only while one sublayer is at work.
  int64_t per_key = 0;  ///< for each token of the longest text
  int64_t scratch = 0;
};

}  // namespace prefopt
