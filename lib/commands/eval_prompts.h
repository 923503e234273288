#pragma once

#include <optional>
#include <string>

#include "commands/prompted_model.h"

namespace prefopt {

/// The flags of `prefopt eval MODEL --prompts FILE --judge J`.
struct PromptsEvaluation : DecodingRequest {
  std::string model;
  std::optional<std::string> judge;
  Config online = default_config();  ///< only `online.tools` and `online.max_turns` are used
  bool names_tools = false;          ///< whether `--tools` is given, even as null
  std::optional<std::string> answers_file;
};

/// Samples and judges the model's answers. Returns its name, its reward, its pass rate and pass@k.
Json evaluate_prompts(const PromptsEvaluation& request);

}  // namespace prefopt
