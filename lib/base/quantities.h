#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Numbers as people read them.
namespace prefopt {

/// Formats a count as "1 step" or "2 steps", for a noun whose plural ends in s.
std::string counted(int64_t count, std::string_view noun);
/// Formats a count as "640", "47.3k", "134.5M" or "7.2B".
std::string format_count(int64_t count);
/// Formats a size in powers of ten, as "1.4 GB".
std::string format_bytes(int64_t bytes);
/// Formats a duration as "0:42", "12:05" or "3:12:05".
std::string format_duration(double seconds);

}  // namespace prefopt
