#pragma once

#include <optional>

#include "base/json/json.h"

// Reading the sizes in a model's `config.json`.
namespace prefopt {

inline constexpr int64_t kMaxWidth = 1 << 20;
inline constexpr int64_t kMaxCount = 1 << 12;

/// A whole number from 1 to `limit`. Without a fallback it is required.
inline int64_t size_field(const Json& config, const char* key, int64_t limit,
                          std::optional<int64_t> fallback = std::nullopt) {
  if (!fallback && member(config, key).is_null())
    throw InputError("\"{}\" is missing; restore the file from its source", key);
  const auto value = member_or(config, key, fallback.value_or(0));
  if (value < 1 || value > limit) throw InputError("\"{}\" is {}; expected 1 to {}", key, value, limit);
  return value;
}

/// The same for the size of a part that a model may lack. It is 0 then.
inline int64_t size_or_zero(const Json& config, const char* key, int64_t limit) {
  return member_or<int64_t>(config, key, 0) == 0 ? 0 : size_field(config, key, limit);
}

/// A number above 0.
inline double factor_field(const Json& config, const char* key, double fallback = 1) {
  const double value = member_or(config, key, fallback);
  if (value <= 0) throw InputError("\"{}\" is {}; expected a number above 0", key, value);
  return value;
}

}  // namespace prefopt
