#include "base/hash.h"

#include <fmt/ranges.h>
#include <sodium.h>

#include <array>
#include <vector>

namespace prefopt {

std::string sha256_of_file(const fs::path& path) {
  File file(path, File::Mode::read);
  crypto_hash_sha256_state state;
  crypto_hash_sha256_init(&state);
  std::vector<unsigned char> chunk(size_t{1} << 20);
  while (const int64_t count = file.read_some(chunk.data(), std::ssize(chunk))) {
    crypto_hash_sha256_update(&state, chunk.data(), count);
  }
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256_final(&state, digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

uint64_t fingerprint(std::span<const std::byte> bytes) {
  constexpr std::array<unsigned char, crypto_shorthash_KEYBYTES> kKey{};
  uint64_t digest = 0;
  static_assert(sizeof digest == crypto_shorthash_BYTES);
  crypto_shorthash(reinterpret_cast<unsigned char*>(&digest),
                   reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), kKey.data());
  return digest;
}

}  // namespace prefopt
