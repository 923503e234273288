#include "version.h"

#include <fmt/format.h>
#include <torch/version.h>

#include "commit.h"

namespace prefopt {

std::string describe_version() {
  return fmt::format("prefopt {}\ncommit: {}\nLibTorch: {}\nCUDA: {}", PREFOPT_VERSION, kCommit,
                     TORCH_VERSION, PREFOPT_CUDA_VERSION);
}

}  // namespace prefopt
