#include "base/crypto/hash_avx2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace prefopt {

Hash128 xxh128_avx2(const char* bytes, size_t count) {
  const XXH128_hash_t hash = XXH3_128bits(bytes, count);
  return {hash.high64, hash.low64};
}

}  // namespace prefopt
