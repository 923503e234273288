#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace prefopt {

/// The Levenshtein distance: the fewest insertions, deletions and substitutions between two words.
size_t edit_distance(std::string_view from, std::string_view to);

/// Whether `edits` is few enough for `typed` to be a typo.
inline bool is_typo(std::string_view typed, size_t edits) {
  return edits <= std::max<size_t>(2, typed.size() / 3);
}

}  // namespace prefopt
