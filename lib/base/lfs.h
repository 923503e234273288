#pragma once

#include <string_view>

namespace prefopt {

/// A clone made without Git LFS has a few lines that start so in place of each large file.
constexpr std::string_view kLfsSignature = "version https://";
constexpr std::string_view kLfsPointer = "a Git LFS pointer; run `git lfs pull` in its folder";

}  // namespace prefopt
