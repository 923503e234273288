#pragma once

#include <string>
#include <vector>

namespace prefopt::test {

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

/// Runs the built binary, offline unless `variables` (each NAME=VALUE) say otherwise. With `terminal`, its
/// standard error is a pseudo-terminal of 100 columns.
Outcome run_prefopt(std::vector<std::string> arguments, std::vector<std::string> variables = {},
                    bool terminal = false);

}  // namespace prefopt::test
