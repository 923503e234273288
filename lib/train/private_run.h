#pragma once

#include "dist/group.h"
#include "privacy/ledger.h"

namespace prefopt {

/// A private run's promise and its budget, the same on every rank.
struct PrivateRun {
  /// A collective. Finds the noise and reads the folder's ledger, on the first rank, and changes nothing.
  PrivateRun(PrivacyPlan its_plan, const fs::path& ledger_path, int64_t steps_taken, const Lineage& earlier,
             Group& group);

  /// Tells σ, q, δ and ε, and warns if the run will end early, is not private, or builds on training that
  /// was not.
  void announce();

  PrivacyPlan plan;
  std::optional<Ledger> ledger;  ///< the first rank's
  int64_t last_step;             ///< short of the plan's where steps that were lost have spent the budget
};

}  // namespace prefopt
