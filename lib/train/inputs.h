#pragma once

#include "config/config.h"
#include "data/dataset.h"
#include "train/model_folder.h"

namespace prefopt {

/// All that a run reads but the weights, checked.
struct Inputs {
  explicit Inputs(const Config& config);

  ModelFolder model;
  std::optional<AdapterFolder> starting_adapter;
  std::optional<AdapterSpec> adapter;  ///< that is trained, whether new or not
  std::optional<ModelFolder> reference;
  Tokenizer tokenizer;
  Dataset data;
};

/// The run's weight files, fetched and checked but not yet read. Each is absent where the run has none.
struct InputWeights {
  InputWeights(const Config& config, const Inputs& inputs);

  std::optional<WeightFiles> model;
  std::optional<WeightFiles> adapter;
  std::optional<WeightFiles> reference;
  std::string base_fingerprint;  ///< of `model`
};

/// `training.threads`, or what `auto` stands for where so many ranks share the same cores.
int thread_count(const TrainingConfig& training, int ranks = 1);

}  // namespace prefopt
