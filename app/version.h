#pragma once

#include <string>

namespace prefopt {

/// The text of `--version`: the release, the commit, and the versions of LibTorch and CUDA.
std::string describe_version();

}  // namespace prefopt
