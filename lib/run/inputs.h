#pragma once

#include "config/config.h"
#include "data/dataset.h"
#include "judge/judge.h"
#include "model/quantization.h"
#include "run/model_folder.h"

namespace prefopt {

/// All that a run reads but the weights, checked.
struct Inputs {
  explicit Inputs(const Config& config);

  /// Refuses another model unless each token id in the data means the same to it.
  void require_same_tokens(const ModelSource& its_tokenizer, const ModelSpec& other) const;

  /// The data as a run that wrote checkpoints of format 1 tokenised it.
  [[nodiscard]] Dataset data_of_format_1(const Config& config) const;

  ModelFolder model;
  std::optional<AdapterFolder> starting_adapter;
  std::optional<AdapterSpec> adapter;  ///< the adapter that is trained, whether new or not
  std::optional<ModelFolder> reference;
  Lineage lineage;  ///< the runs behind the model, the starting adapter and the reference
  Tokenizer tokenizer;
  Encoder encoder;
  std::optional<bool> as_chat;  ///< `data.as_chat`, or what the starting model was trained with
  Dataset data;
  std::unique_ptr<Judge> judge;  ///< null without `online.judge`
  std::vector<Tokens> sample_prompts;
};

/// A spec with the formats of its files, if it has any.
inline ModelSpec spec_for(const ModelSpec& spec, const std::optional<WeightFiles>& files) {
  return files ? with_stored_formats(spec, files->formats()) : spec;
}

/// The run's weight files, fetched and checked but not yet read. Each is absent where the run has none.
struct InputWeights {
  InputWeights(const Config& config, const Inputs& inputs);

  /// Reads `model`, or draws the random weights that stand for it. Refuses a starting adapter that was
  /// trained on other weights.
  void read_model(const Inputs& inputs, int64_t seed, Parameters& into,
                  const std::function<void()>& pause = {}) const;
  /// The digest of `model`. Call it after any read_model(), or the files are read twice.
  [[nodiscard]] std::string base_digest(const ModelSpec& spec) const {
    return model ? model->digest(spec.layout()) : random_name;
  }

  std::optional<WeightFiles> model;
  std::optional<WeightFiles> adapter;
  std::optional<WeightFiles> reference;
  bool is_resumed;
  std::string random_name;  ///< stands for the digest of random weights
};

}  // namespace prefopt
