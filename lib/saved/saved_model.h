#pragma once

#include "data/encode/conversations.h"
#include "data/encode/source_encoder.h"
#include "data/text/tokenizer.h"
#include "model/loaded_model.h"
#include "saved/gguf/file.h"
#include "saved/model_folder.h"
#include "saved/shard_folder.h"

namespace prefopt {

/// A source's weights, from ordinary files, from shards or from a GGUF file.
class StoredWeights {
 public:
  StoredWeights(const ModelSource& source, const Layout& layout, Weights kind,
                const NewTokens& new_tokens = {});
  /// `model` must outlive this object.
  StoredWeights(std::shared_ptr<const gguf::Reader> file, const ModelFolder& model);

  /// The type to save the weights in by default. For a checkpoint, it is the type that its run saves in.
  [[nodiscard]] StoredType type() const { return type_; }
  /// The type that the files hold the weights in, which for a checkpoint is float32.
  [[nodiscard]] StoredType held_type() const { return held_type_; }
  /// The ordinary weight files; absent if the weights are in shards or in a GGUF file.
  [[nodiscard]] const std::optional<WeightFiles>& files() const { return files_; }
  [[nodiscard]] bool holds_mxfp4() const { return files_ && has_mxfp4(files_->formats()); }

  /// Returns the data that a saved model keeps from these weights. This object must outlive the result.
  [[nodiscard]] SourceTensors inheritance(const Layout& layout, bool keeps_mxfp4 = false) const;

  /// Reads one parameter, in float32.
  at::Tensor operator()(const Parameter& parameter) const;
  void read_all(const Parameters& parameters) const;

 private:
  [[nodiscard]] const TensorInfo& find(const Parameter& parameter) const;
  [[nodiscard]] StoredType stored_type(const Parameter& parameter) const;

  std::optional<WeightFiles> files_;
  std::optional<ShardFolder> shards_;
  std::function<at::Tensor(const Parameter&, bool as_codes)> read_gguf_;
  std::string embedding_;
  StoredType held_type_ = kFloat32;
  StoredType type_ = kFloat32;
};

/// The folder of the run that a model, an adapter or a checkpoint lies in, if it lies in one.
std::optional<fs::path> run_folder_of(const fs::path& model);

/// The conversations that a model and its earlier stages were trained on. Empty unless it lies in its run.
Conversations conversations_behind(const std::string& model);

/// A model as a user may name it: a run, a checkpoint, a model, a GGUF file, or an adapter with its base. No
/// weights are fetched.
struct SavedModel {
  /// `base` replaces the base model that an adapter names. See parse_model_spec() for `max_length`.
  SavedModel(const std::string& name, const std::optional<std::string>& base, int64_t max_length = 0);

  /// The folder that was named, or the run's result.
  [[nodiscard]] const ModelSource& own_source() const { return adapter ? adapter->source : model.source; }
  /// Whether this is an adapter that has the tokenizer and the template that it was trained with.
  [[nodiscard]] bool has_own_tokenizer() const { return adapter && has_tokenizer(adapter->source); }
  [[nodiscard]] const ModelSource& tokenizer_source() const {
    return has_own_tokenizer() ? own_source() : model.source;
  }

  /// Returns the default data settings: rows are tokenised as in training, and cut only to the model's limit.
  [[nodiscard]] DataConfig data_config() const;
  /// Returns the settings that encode rows for a reward model, with all their answers.
  [[nodiscard]] EncodingSettings scoring_settings(const DataConfig& data, const Tokenizer& tokenizer) const;
  /// Returns `hardware` with an `auto` precision set to fp32, if bf16 would round the model's training away.
  [[nodiscard]] TrainingConfig with_precision(TrainingConfig hardware) const;
  /// Returns the spec for scoring these examples, whose longest text picks longrope's factors.
  [[nodiscard]] ModelSpec spec_for(std::span<const Example> examples) const;

  std::string source;
  std::shared_ptr<const gguf::Reader> gguf;  ///< null unless the source is a GGUF file
  std::optional<AdapterFolder> adapter;
  ModelFolder model;
  std::optional<AdapterSpec> adapter_spec;
  bool base_is_named;
  PromptFormat prompt_format;
  bool needs_fp32 = false;
};

/// All of a SavedModel's weights, fetched and checked but not yet read.
struct SavedWeights {
  explicit SavedWeights(const SavedModel& its_saved);

  /// Refuses an adapter whose base has changed, unless the user named that base. Quick once the base is read.
  void check_base() const;
  /// Reads the weights, quantised as they were in training, and checks the adapter's base.
  [[nodiscard]] LoadedModel load(const ops::Backend& backend) const;

  const SavedModel& saved;
  StoredWeights model;
  std::optional<StoredWeights> factors;
};

}  // namespace prefopt
