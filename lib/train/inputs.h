#pragma once

#include "base/json.h"
#include "config/config.h"
#include "data/dataset.h"
#include "hub/model_source.h"
#include "model/spec.h"
#include "text/tokenizer.h"

namespace prefopt {

/// All that a run reads but the weights, checked.
struct Inputs {
  explicit Inputs(const Config& config);

  ModelSource source;
  Json model_config;  ///< `config.json` as it is
  ModelSpec spec;
  Tokenizer tokenizer;
  Dataset data;
};

/// `training.threads`, or what `auto` stands for.
int thread_count(const TrainingConfig& training);

}  // namespace prefopt
