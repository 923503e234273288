#pragma once

#include <string_view>

namespace prefopt {

/// The content of a source file that `lib/CMakeLists.txt` has compiled into the binary.
std::string_view embedded_file(std::string_view path);

}  // namespace prefopt
