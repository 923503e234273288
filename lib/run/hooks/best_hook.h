#pragma once

#include "config/held_out_metric.h"
#include "run/hooks/checkpoint_hook.h"
#include "run/hooks/saving_hook.h"
#include "train/trainer.h"

namespace prefopt {

/// Refuses an `output.keep_best` that the run's evaluations will not have.
void require_metric(const Config& config, Dataset& data, const Objective& objective);

/// Replaces the record in a run's `best/`.
void write_best_record(const fs::path& run, BestModel best);

/// Checks each evaluation for `output.keep_best` and `training.early_stopping`.
///
/// `best/` may be ahead of the checkpoint that a run resumes from, so it has a record of its own,
/// `best.json`. Only a model that beats that record replaces it.
class BestHook final : public Hook {
 public:
  BestHook(const Config& config, const RunFolder& folder, const Trainer& trainer, RunState& state,
           const SavingHook& saving, CheckpointHook& checkpoints);

  void on_start() override;
  void on_step(const StepReport& /*report*/) override { follow_evaluation(); }
  void on_finish() override;

  /// Describes the model in `best/` for the summary. Empty if there is none.
  [[nodiscard]] std::optional<BestModel> describe() const;

 private:
  void follow_evaluation();
  void keep(double value);
  /// Widens the best model's confidence intervals, since its step was chosen on the same rows.
  void widen_intervals();
  /// Moves a complete new best model into `best/`. A killed run may have left one behind.
  void finish_replacing() const;
  /// Copies the current ledger into `best/`, since the choice of that model depends on every step so far.
  void renew_ledger() const;

  const Config& config_;
  HeldOutMetric metric_;
  const RunFolder& folder_;
  const Trainer& trainer_;
  RunState& state_;
  const SavingHook& saving_;
  CheckpointHook& checkpoints_;
  std::optional<BestModel> kept_;  ///< the record of `best/`
};

}  // namespace prefopt
