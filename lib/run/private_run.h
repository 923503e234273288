#pragma once

#include "train/dist/group.h"
#include "train/privacy/ledger.h"

namespace prefopt {

/// A private run's promise and its budget, the same on every rank.
struct PrivateRun {
  /// A collective. Calibrates the noise and reads the folder's ledger, on the first rank. Changes no file.
  PrivateRun(PrivacySettings its_settings, const fs::path& ledger_path, int64_t steps_taken,
             const Lineage& earlier, Group& group);

  /// Tells σ, q, δ and ε, and warns if the run will end early, is not private, or builds on training that
  /// was not.
  void announce();
  /// After early stopping. The data decided where the run stopped, so ε holds only for all the planned steps.
  void spend_remaining_steps();

  PrivacySettings settings;
  std::optional<Ledger> ledger;  ///< present on the first rank only
  int64_t last_step;             ///< earlier than the settings ask if lost steps have spent the budget
};

}  // namespace prefopt
