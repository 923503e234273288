#pragma once

#include "config/config.h"
#include "data/dataset.h"
#include "train/model_folder.h"

namespace prefopt {

/// All that a run reads but the weights, checked.
struct Inputs {
  explicit Inputs(const Config& config);

  /// Another model is given these ids, so each one in the data must mean the same to it.
  void require_same_tokens(const ModelSource& its_tokenizer, const ModelSpec& other) const;

  ModelFolder model;
  std::optional<AdapterFolder> starting_adapter;
  std::optional<AdapterSpec> adapter;  ///< that is trained, whether new or not
  std::optional<ModelFolder> reference;
  Tokenizer tokenizer;
  Dataset data;
  std::vector<Tokens> sample_prompts;
};

/// The run's weight files, fetched and checked but not yet read. Each is absent where the run has none.
struct InputWeights {
  InputWeights(const Config& config, const Inputs& inputs);

  /// Reads `model`, or draws the random weights that stand for it.
  void read_model(const Config& config, const ModelSpec& spec, Parameters& into) const;

  std::optional<WeightFiles> model;
  std::optional<WeightFiles> adapter;
  std::optional<WeightFiles> reference;
  std::string base_fingerprint;  ///< of `model`
};

}  // namespace prefopt
