#pragma once

#include <ostream>

#include "commands/prompted_model.h"

namespace prefopt {

struct CompareRequest : DecodingRequest {
  std::array<std::string, 2> models;  ///< names for SavedModel
  std::optional<std::string> judge;   ///< as `online.judge` takes it
  std::string page = "compare.html";
  std::optional<std::string> answers_file;
  bool json = false;
};

/// Decodes the prompts with two models, one in memory at a time, and has any judge score the answers. Writes
/// the page, and prints the figures.
void compare(const CompareRequest& request, std::ostream& out);

}  // namespace prefopt
