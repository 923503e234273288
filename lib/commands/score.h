#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace prefopt {

struct ScoreRequest {
  std::string model;
  std::string file;
  std::optional<std::string> base;
  std::vector<std::string> overrides;  ///< KEY=VALUE, for the keys of the data and the hardware
  bool json = false;
};

/// Writes a line for each row of the file, with a reward model's score of each of its answers.
void score(const ScoreRequest& request, std::ostream& out);

}  // namespace prefopt
