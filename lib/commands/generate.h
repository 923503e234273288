#pragma once

#include <ostream>

#include "commands/prompted_model.h"

namespace prefopt {

struct GenerateRequest : DecodingRequest {
  std::string model;  ///< a name for SavedModel
  std::optional<std::string> compare;
  bool json = false;
};

/// Checks the prompts and both models, and then decodes with one model in memory at a time.
void generate(const GenerateRequest& request, std::ostream& out);

}  // namespace prefopt
