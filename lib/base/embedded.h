#pragma once

#include <string_view>

namespace prefopt {

/// A file of the source tree that `lib/CMakeLists.txt` has compiled in.
std::string_view embedded_file(std::string_view path);

}  // namespace prefopt
