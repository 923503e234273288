#include "base/crypto/hash.h"

#include <fmt/ranges.h>
#include <sodium.h>
#include <xxhash.h>

#include <array>
#include <vector>

#include "base/crypto/hash_avx2.h"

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

Digest::Digest() : state_(XXH3_createState(), XXH3_freeState) {
  if (XXH3_128bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
}

void Digest::add_bytes(std::string_view bytes) {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
}

void Digest::add_bytes(const File& file, int64_t end, int64_t begin) {
  constexpr int64_t kChunkBytes = 1 << 18;
  std::string chunk;
  for (int64_t at = begin; at < end; at += kChunkBytes) {
    chunk.resize(std::min(kChunkBytes, end - at));
    file.read_at(at, chunk.data(), std::ssize(chunk));
    add_bytes(chunk);
  }
}

void Digest::add_field(std::string_view field) {
  add_bytes(fmt::format("{}:", field.size()));
  add_bytes(field);
}

std::string Digest::hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string digest_of(std::string_view bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    const auto [high, low] = xxh128_avx2(bytes.data(), bytes.size());
    return fmt::format("{:016x}{:016x}", high, low);
  }
#endif
  Digest digest;
  digest.add_bytes(bytes);
  return digest.hex();
}

}  // namespace prefopt
