#pragma once

#include "model/weights/rounding.h"
#include "run/folder/run_folder.h"
#include "run/inputs/inputs.h"
#include "train/hook.h"
#include "train/optim/schedule.h"

namespace prefopt {

/// Saves the result after the last step, as a folder that transformers or PEFT loads as it is.
class SavingHook final : public Hook {
 public:
  /// Reads or opens every file that it will copy, so that only the disk can fail after training.
  SavingHook(const Config& config, const RunFolder& folder, Group& group, const Inputs& inputs,
             const InputWeights& weights, const LoadedModel& policy);

  /// The files beside the float32 weights of a checkpoint.
  [[nodiscard]] const SmallFiles& checkpoint_files() const { return checkpoint_files_; }
  /// The tensors and names that the saved model takes over from the starting one. Empty for an adapter.
  [[nodiscard]] const SourceTensors& inherited() const { return inherited_; }
  /// The widest type that may be saved: the stated `output.dtype`, or float32 for `auto`.
  [[nodiscard]] StoredType widest_type() const { return is_stated_ ? type_ : kFloat32; }
  /// The type that was saved, on the first rank.
  [[nodiscard]] StoredType saved_type() const { return type_; }
  [[nodiscard]] int64_t bytes_needed() const;
  /// Warns before training if AdamW's total update would be rounded away in the stated type.
  void warn_of_rounding(const Schedule& schedule) const;

  /// Records the path of an adapter's base model.
  void on_start() override;
  void on_finish() override;
  /// Saves the current weights and the files in `more` to a new folder. It is a collective.
  void save_copy(const fs::path& path, const SmallFiles& more) const;

 private:
  [[nodiscard]] SmallFiles files_in(const StoredType& type) const;
  [[nodiscard]] SmallFiles widened_files() const;
  /// Gathers a parameter's master weights on the first rank. It is a collective.
  [[nodiscard]] at::Tensor gather(const Parameter& parameter) const;
  /// Measures how much `type_` would round away. It is a collective, and only the first rank has the result.
  [[nodiscard]] Rounding measure_rounding() const;
  /// Writes the weights and the files as one folder. It is a collective.
  void write(const fs::path& path, const SmallFiles& files, const StoredType& type) const;

  const RunFolder& folder_;
  Group& group_;
  const Inputs& inputs_;
  const LoadedModel& policy_;
  const std::optional<WeightFiles>& start_;  ///< the starting weights; absent if they were random
  SourceTensors inherited_;
  Notes notes_;
  bool is_stated_;
  StoredType type_;
  SmallFiles checkpoint_files_;
  SmallFiles files_;
};

}  // namespace prefopt
