#pragma once

#include "train/loop.h"
#include "train/policy.h"
#include "train/run_folder.h"
#include "weights/rounding.h"

namespace prefopt {

/// After the last step, saves a folder that transformers, or for an adapter PEFT, loads as it is.
class SavingHook final : public Hook {
 public:
  /// Reads all that it will copy now, so that nothing but the disk can fail after the training.
  SavingHook(const Config& config, const RunFolder& folder, Group& group, const Inputs& inputs,
             const InputWeights& weights, const Policy& policy);

  /// All but the weights of a folder in which those are float32, as in a checkpoint.
  [[nodiscard]] const SmallFiles& checkpoint_files() const { return checkpoint_files_; }
  /// The one that `output.dtype` states, or else float32, which `auto` may come to.
  [[nodiscard]] StoredType widest_type() const { return is_stated_ ? type_ : kFloat32; }
  /// On the first rank, once it has saved.
  [[nodiscard]] StoredType saved_type() const { return type_; }
  [[nodiscard]] int64_t bytes_needed() const;
  /// Says before the training if AdamW can move a typical weight by less than a stated type resolves.
  void foretell_rounding(const Schedule& schedule) const;
  void on_finish() override;

 private:
  [[nodiscard]] SmallFiles files_in(const StoredType& type) const;
  /// A collective, which brings sharded master weights to the first rank.
  [[nodiscard]] at::Tensor whole(const Parameter& parameter) const;
  /// A collective. Only the first rank has the result.
  [[nodiscard]] Rounding measure_rounding() const;

  const RunFolder& folder_;
  Group& group_;
  const Inputs& inputs_;
  const Policy& policy_;
  const std::optional<WeightFiles>& start_;  ///< of the trained weights; absent if those were drawn
  Notes notes_;
  bool is_stated_;
  StoredType type_;
  SmallFiles checkpoint_files_;
  SmallFiles files_;
};

}  // namespace prefopt
