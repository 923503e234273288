#pragma once

#include "commands/shard_folder.h"
#include "model/frozen_model.h"
#include "text/tokenizer.h"
#include "train/model_folder.h"

namespace prefopt {

/// A source's weights, from ordinary files or from shards.
class StoredWeights {
 public:
  StoredWeights(const ModelSource& source, const Layout& layout, Weights kind);

  /// For a checkpoint, the one that its run saves in.
  [[nodiscard]] StoredType type() const { return type_; }
  /// That the weights are held in, which for a checkpoint is float32.
  [[nodiscard]] StoredType held_type() const { return held_type_; }
  /// Absent for shards.
  [[nodiscard]] const std::optional<WeightFiles>& files() const { return files_; }

  /// One tensor, in float32.
  at::Tensor operator()(const Parameter& parameter) const;
  void read_all(const Parameters& parameters) const;

 private:
  [[nodiscard]] const TensorHead& find(const Parameter& parameter) const;
  [[nodiscard]] StoredType stored_type(const Parameter& parameter) const;

  std::optional<WeightFiles> files_;
  std::optional<ShardFolder> shards_;
  StoredType held_type_ = kFloat32;
  StoredType type_ = kFloat32;
};

/// What a user may name as a model: a run, a checkpoint, a model, or an adapter, which names its base. No
/// weights are fetched.
struct SavedModel {
  /// `base` is in place of the model that an adapter names. `max_length` is as for parse_model_spec().
  SavedModel(const std::string& name, const std::optional<std::string>& base, int64_t max_length = 0);

  /// The folder that was named, or the run's result.
  [[nodiscard]] const ModelSource& own_source() const { return adapter ? adapter->source : model.source; }
  /// Whether it is an adapter with the tokenizer and the template that it was trained with.
  [[nodiscard]] bool has_own_tokenizer() const { return adapter && has_tokenizer(adapter->source); }
  [[nodiscard]] const ModelSource& tokenizer_source() const {
    return has_own_tokenizer() ? own_source() : model.source;
  }

  std::string source;
  std::optional<AdapterFolder> adapter;
  ModelFolder model;
  std::optional<AdapterSpec> adapter_spec;
  bool base_is_named;
};

/// All of a SavedModel's weights, fetched and checked but not yet read.
struct SavedWeights {
  explicit SavedWeights(const SavedModel& its_saved);

  /// Refuses an adapter whose base has changed, unless the user named that base. It is quick once the base is
  /// read.
  void check_base() const;
  /// Reads, and then checks the base.
  void read_into(const FrozenModel& frozen) const;

  const SavedModel& saved;
  StoredWeights model;
  std::optional<StoredWeights> factors;
};

}  // namespace prefopt
