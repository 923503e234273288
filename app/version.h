#pragma once

#include <string>

namespace prefopt {

/// The release, the commit, LibTorch and CUDA.
std::string describe_version();

}  // namespace prefopt
