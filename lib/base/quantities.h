#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Numbers as people read them.
namespace prefopt {

/// "1 step" or "2 steps", for a noun whose plural ends in s.
std::string counted(int64_t count, std::string_view noun);
/// "640", "47.3k", "134.5M" or "7.2B".
std::string format_count(int64_t count);
/// "1.4 GB", in powers of ten.
std::string format_bytes(int64_t bytes);
/// "0:42", "12:05" or "3:12:05".
std::string format_duration(double seconds);

}  // namespace prefopt
