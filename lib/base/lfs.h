#pragma once

#include <string_view>

namespace prefopt {

/// The start of a Git LFS pointer, which a clone made without LFS has in place of each large file.
constexpr std::string_view kLfsSignature = "version https://";
constexpr std::string_view kLfsPointer = "a Git LFS pointer; run `git lfs pull` in its folder";

}  // namespace prefopt
