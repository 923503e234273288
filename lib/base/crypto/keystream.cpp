#include "base/crypto/keystream.h"

#include <sodium.h>

#include <algorithm>

#include "base/error.h"

namespace prefopt {
namespace {

/// Initialises libsodium once, which also selects its SIMD code.
void start_sodium() {
  static const bool started = sodium_init() >= 0;
  if (!started) throw RunError("libsodium cannot start, so there is no secure source of randomness");
}

}  // namespace

Keystream::Key Keystream::secret_key() {
  start_sodium();
  Key key{};
  randombytes_buf(key.data(), sizeof key);
  return key;
}

Keystream::Key Keystream::key_from(std::string_view text) {
  Key key{};
  static_assert(sizeof key == crypto_hash_sha256_BYTES);
  crypto_hash_sha256(reinterpret_cast<unsigned char*>(key.data()),
                     reinterpret_cast<const unsigned char*>(text.data()), text.size());
  return key;
}

void Keystream::fill(uint64_t first_block, std::span<uint64_t> words) const {
  start_sodium();
  std::ranges::fill(words, 0);
  auto* const bytes = reinterpret_cast<unsigned char*>(words.data());
  crypto_stream_chacha20_xor_ic(bytes, bytes, words.size_bytes(),
                                reinterpret_cast<const unsigned char*>(&nonce), first_block,
                                reinterpret_cast<const unsigned char*>(key.data()));
}

}  // namespace prefopt
