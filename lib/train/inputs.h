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

  /// The data as a run that wrote checkpoints of format 1 tokenised it.
  [[nodiscard]] Dataset data_of_format_1(const Config& config) const;

  ModelFolder model;
  std::optional<AdapterFolder> starting_adapter;
  std::optional<AdapterSpec> adapter;  ///< that is trained, whether new or not
  std::optional<ModelFolder> reference;
  Lineage lineage;  ///< of those three, with the names that the config has for them
  Tokenizer tokenizer;
  Dataset data;
  std::vector<Tokens> sample_prompts;
};

/// The run's weight files, fetched and checked but not yet read. Each is absent where the run has none.
struct InputWeights {
  InputWeights(const Config& config, const Inputs& inputs);

  /// Reads `model`, or draws the random weights that stand for it. Warns if the starting adapter is of other
  /// weights.
  void read_model(const Inputs& inputs, int64_t seed, Parameters& into,
                  const std::function<void()>& pause = {}) const;
  /// Of `model`. Ask after it is read, if it is going to be.
  [[nodiscard]] std::string base_digest(const ModelSpec& spec) const {
    return model ? model->digest(spec.layout()) : random_name;
  }

  std::optional<WeightFiles> model;
  std::optional<WeightFiles> adapter;
  std::optional<WeightFiles> reference;
  std::string random_name;  ///< stands for the digest of weights that are drawn
};

}  // namespace prefopt
