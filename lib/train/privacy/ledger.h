#pragma once

#include "base/json/json.h"
#include "train/privacy/accountant.h"
#include "train/privacy/lineage.h"
#include "train/privacy/settings.h"

namespace prefopt {

inline constexpr const char* kLedger = "privacy.json";
inline constexpr int kLedgerFormat = 2;

/// The file `privacy.json`, with every noisy step that was ever begun in a run's folder, and their ε. Steps
/// of a killed or overwritten run stay counted, since someone may have seen them. `total_epsilon` also counts
/// the private runs that the starting weights and the reference came from.
class Ledger {
 public:
  /// Reads the ledger's file, and changes nothing. Refuses a file that is damaged, that counts fewer steps
  /// than `steps_taken`, or whose steps cannot be composed with this run's.
  Ledger(fs::path path, PrivacySettings settings, int64_t steps_taken, Lineage earlier = {});

  [[nodiscard]] int64_t steps_spent() const { return total_steps(history_); }
  /// The steps that the run still has to take, less those that would pass its target ε.
  [[nodiscard]] int64_t steps_left() const { return left_; }
  /// The ε after all of steps_left() are taken.
  [[nodiscard]] double final_epsilon() const { return final_.epsilon; }

  /// The final ε with the earlier runs' steps too. Nothing if one of those runs protected another unit.
  [[nodiscard]] std::optional<double> final_total();
  [[nodiscard]] const Lineage& earlier() const { return earlier_; }

  /// Records steps on disk, and returns a bound on ε so far. The bound is exact for the first steps and the
  /// last. In between, it is the ε of at most 0.5% more steps.
  double spend(int64_t steps = 1);
  /// The contents of `privacy.json`.
  [[nodiscard]] const Json& report() const { return report_; }

 private:
  void read_history();
  [[nodiscard]] std::vector<GaussianSteps> with_more(int64_t steps) const;

  fs::path path_;
  PrivacySettings settings_;
  Accountant accountant_;
  std::vector<GaussianSteps> history_;  ///< the steps so far; the last entry is this run's mechanism
  Lineage earlier_;
  std::string id_;
  Json report_;
  int64_t left_ = 0;
  Accountant::Bound final_{};
  Accountant::Bound ahead_{};  ///< the bound after `steps_ahead_` more steps
  int64_t steps_ahead_ = 0;
  std::optional<double> total_ahead_;
  bool has_written_ = false;
};

/// Reads a ledger. The error for a damaged one ends with `if_damaged`: the consequence, and what to do.
Json read_ledger_file(const fs::path& path, std::string_view if_damaged);

/// The run that wrote the ledger at `path`, with no name.
Ancestor run_of_ledger(const Json& ledger, const fs::path& path);

/// `ledger` with the `earlier` runs added to its total ε, if it does not count them all yet.
Json with_earlier_runs(Json ledger, const fs::path& path, const Lineage& earlier);

}  // namespace prefopt
