#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/os/files.h"

struct XXH3_state_s;

namespace prefopt {

/// A file's SHA-256, in lower-case hexadecimal.
std::string sha256_of_file(const fs::path& path);

/// A 64-bit digest that is the same on every machine and in every release.
uint64_t fingerprint(std::span<const std::byte> bytes);

/// A 128-bit hash at the speed of memory, for cache keys and checksums. Not for secrets.
class Digest {
 public:
  Digest();

  /// Hashes `bytes` as the continuation of one stream, with no separator.
  void add_bytes(std::string_view bytes);
  void add_bytes(const File& file, int64_t end, int64_t begin = 0);
  /// Hashes `field` with its length, so that different lists of fields give different streams.
  void add_field(std::string_view field);

  static constexpr size_t kDigits = 32;
  [[nodiscard]] std::string hex() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

/// The hexadecimal Digest of `bytes`.
std::string digest_of(std::string_view bytes);

}  // namespace prefopt
