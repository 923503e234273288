#pragma once

#include <optional>

#include "base/json/json.h"

// Checked readers for the numbers in a model's `config.json`.
namespace prefopt {

inline constexpr int64_t kMaxWidth = 1 << 20;
inline constexpr int64_t kMaxCount = 1 << 12;

/// Reads a whole number from 1 to `limit`. The key is required unless there is a fallback.
inline int64_t size_field(const Json& config, const char* key, int64_t limit,
                          std::optional<int64_t> fallback = std::nullopt) {
  if (!fallback && member(config, key).is_null())
    throw InputError("\"{}\" is missing; restore the file from its source", key);
  const auto value = member_or(config, key, fallback.value_or(0));
  if (value < 1 || value > limit) throw InputError("\"{}\" is {}; expected 1 to {}", key, value, limit);
  return value;
}

/// Reads the size of an optional part, which is 0 if the model lacks that part.
inline int64_t size_or_zero(const Json& config, const char* key, int64_t limit) {
  return member_or<int64_t>(config, key, 0) == 0 ? 0 : size_field(config, key, limit);
}

/// Reads a number above 0.
inline double factor_field(const Json& config, const char* key, double fallback = 1) {
  const double value = member_or(config, key, fallback);
  if (value <= 0) throw InputError("\"{}\" is {}; expected a number above 0", key, value);
  return value;
}

}  // namespace prefopt
