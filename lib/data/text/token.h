#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace prefopt {

using Token = int32_t;
using Tokens = std::vector<Token>;
using TokenSpan = std::span<const Token>;

/// The largest vocabulary accepted: far above any real one, yet a table indexed by id stays small.
inline constexpr int64_t kMaxVocabulary = 4'000'000;

}  // namespace prefopt
