#pragma once

#include "train/dist/group.h"
#include "train/privacy/ledger.h"

namespace prefopt {

/// A private run's settings and budget.
struct PrivateRun {
  /// Calibrates the noise and reads the ledger on the first rank. Changes no file. It is a collective.
  PrivateRun(PrivacySettings its_settings, const fs::path& ledger_path, int64_t steps_taken,
             const Lineage& earlier, Group& group);

  /// Logs σ, q, δ and ε. Warns if the run will end early, is not private, or builds on a non-private run.
  void announce();
  /// Spends the steps that early stopping left out, since the data decided where the run stopped.
  void spend_remaining_steps();

  PrivacySettings settings;
  std::optional<Ledger> ledger;  ///< present on the first rank only
  int64_t last_step;             ///< comes early if lost steps have spent part of the budget
};

}  // namespace prefopt
