#include "base/quantities.h"

#include <fmt/format.h>

#include "base/arithmetic.h"

namespace prefopt {

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_count(int64_t count) {
  if (count >= 999'950'000) return fmt::format("{:.1f}B", ratio(count, 1'000'000'000));
  if (count >= 999'950) return fmt::format("{:.1f}M", ratio(count, 1'000'000));
  return count >= 1000 ? fmt::format("{:.1f}k", ratio(count, 1000)) : std::to_string(count);
}

std::string format_bytes(int64_t bytes) {
  if (bytes >= 1'000'000'000) return fmt::format("{:.1f} GB", ratio(bytes, 1'000'000'000));
  if (bytes >= 1'000'000) return fmt::format("{:.1f} MB", ratio(bytes, 1'000'000));
  return fmt::format("{:.1f} kB", ratio(bytes, 1000));
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace prefopt
