#pragma once

#include "train/loop.h"
#include "train/policy.h"
#include "train/run_folder.h"

namespace prefopt {

/// After the last step, saves a folder that transformers, or for an adapter PEFT, loads as it is.
class SavingHook final : public Hook {
 public:
  /// Reads all that it will copy now, so that nothing but the disk can fail after the training.
  SavingHook(const RunFolder& folder, Group& group, const Inputs& inputs, const Policy& policy,
             const std::string& base_fingerprint);

  /// All but the weights of a folder in which those are float32, as in a checkpoint.
  [[nodiscard]] const SmallFiles& checkpoint_files() const { return checkpoint_files_; }
  [[nodiscard]] int64_t bytes_needed() const;
  /// Warns if AdamW can move a typical weight by less than the saved type resolves.
  void warn_of_rounding(const Schedule& schedule) const;
  void on_finish() override;

 private:
  const RunFolder& folder_;
  Group& group_;
  const Parameters& parameters_;
  StoredType type_;
  Weights kind_;
  SmallFiles files_;
  SmallFiles checkpoint_files_;
};

}  // namespace prefopt
