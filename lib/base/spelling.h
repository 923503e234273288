#pragma once

#include <cstddef>
#include <string_view>

namespace prefopt {

/// The insertions, deletions and substitutions that turn one word into the other.
size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace prefopt
