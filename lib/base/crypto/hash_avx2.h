#pragma once

#include <cstddef>
#include <cstdint>

namespace prefopt {

struct Hash128 {
  uint64_t high;
  uint64_t low;
};

/// 128-bit XXH3, compiled for AVX2 on x86, where the caller must check for CPU support. The packaged library
/// uses SSE2, with which hashing a model's weights takes a seventh as long as loading them.
Hash128 xxh128_avx2(const char* bytes, size_t count);

}  // namespace prefopt
