#pragma once

#include <optional>
#include <ostream>

#include "config/config_file.h"
#include "infer/token_picker.h"

namespace prefopt {

struct GenerateRequest {
  std::string model;  ///< a name for SavedModel
  std::optional<std::string> compare;
  std::optional<std::string> base;  ///< the base of `model` or `compare`, whichever is an adapter
  std::vector<std::string> prompts;
  std::optional<std::string> prompts_file;
  std::optional<std::string> system;
  bool raw = false;
  int64_t max_tokens = 256;
  Sampling sampling;
  bool json = false;
  TrainingConfig hardware = default_config().training;  ///< only device, precision and threads are used
};

/// Checks the prompts and both models, and then decodes with one model in memory at a time.
void generate(const GenerateRequest& request, std::ostream& out);

}  // namespace prefopt
