#pragma once

#include "model/weights/rounding.h"
#include "run/folder/run_folder.h"
#include "run/inputs/inputs.h"
#include "train/hook.h"
#include "train/optim/schedule.h"

namespace prefopt {

/// After the last step, saves a folder that transformers, or for an adapter PEFT, loads as it is.
class SavingHook final : public Hook {
 public:
  /// Reads or holds open all that it will copy, so that nothing but the disk can fail after the training.
  SavingHook(const Config& config, const RunFolder& folder, Group& group, const Inputs& inputs,
             const InputWeights& weights, const LoadedModel& policy);

  /// The files beside the float32 weights of a checkpoint.
  [[nodiscard]] const SmallFiles& checkpoint_files() const { return checkpoint_files_; }
  /// What the saved model takes over from the starting one. An adapter takes nothing.
  [[nodiscard]] const Inheritance& inherited() const { return inherited_; }
  /// The type that `output.dtype` states, or else float32, which `auto` may come to.
  [[nodiscard]] StoredType widest_type() const { return is_stated_ ? type_ : kFloat32; }
  /// The type that was saved, on the first rank.
  [[nodiscard]] StoredType saved_type() const { return type_; }
  [[nodiscard]] int64_t bytes_needed() const;
  /// Says before the training if AdamW can move a typical weight by less than a stated type resolves.
  void warn_of_rounding(const Schedule& schedule) const;

  /// Records where an adapter's base lies.
  void on_start() override;
  void on_finish() override;
  /// A collective. Saves the weights as they are now into a new folder, with some `more` files.
  void save_copy(const fs::path& path, const SmallFiles& more) const;

 private:
  [[nodiscard]] SmallFiles files_in(const StoredType& type) const;
  [[nodiscard]] SmallFiles widened_files() const;
  /// A collective, which brings sharded master weights to the first rank.
  [[nodiscard]] at::Tensor whole(const Parameter& parameter) const;
  /// A collective, which measures what `type_` would round away. Only the first rank has the result.
  [[nodiscard]] Rounding measure_rounding() const;
  /// A collective.
  void write(const fs::path& path, const SmallFiles& files, const StoredType& type) const;

  const RunFolder& folder_;
  Group& group_;
  const Inputs& inputs_;
  const LoadedModel& policy_;
  const std::optional<WeightFiles>&
      start_;  ///< the trained weights before training; absent if they were drawn
  Inheritance inherited_;
  Notes notes_;
  bool is_stated_;

  StoredType type_;
  SmallFiles checkpoint_files_;
  SmallFiles files_;
};

}  // namespace prefopt
