#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace prefopt {

/// The insertions, deletions and substitutions that turn one word into the other.
size_t edit_distance(std::string_view from, std::string_view to);

/// Whether so many edits are few enough for `typed` to be a slip of the hand.
inline bool is_slip(std::string_view typed, size_t edits) {
  return edits <= std::max<size_t>(2, typed.size() / 3);
}

}  // namespace prefopt
