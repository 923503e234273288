#pragma once

#include "base/json/json.h"
#include "config/config.h"

namespace prefopt {

struct EvaluateRequest {
  std::optional<std::string> model;  ///< a name for SavedModel; by default the config's run
  std::optional<std::string> base;
  std::optional<std::string> pairs_file;
};

/// Scores the config's held-out rows with the reference and then with the model, so that only one is in
/// memory at a time. Returns the model's name and the `eval_` metrics.
Json evaluate(Config config, const EvaluateRequest& request);

}  // namespace prefopt
