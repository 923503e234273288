#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/crypto/chacha.h"

namespace prefopt {

/// ChaCha20 under one key and nonce, in Bernstein's layout: 64 bits count the blocks, and 64 are the nonce.
struct Keystream {
  using Key = std::array<uint32_t, 8>;

  /// A random key from the operating system.
  static Key secret_key();
  /// A key derived from `text`, for tests: anyone who knows the text has the key.
  static Key key_from(std::string_view text);

  /// Fills whole or partial blocks, from `first_block` on, as little-endian words.
  void fill(uint64_t first_block, std::span<uint64_t> words) const;

  Key key;
  uint64_t nonce;
};

}  // namespace prefopt
