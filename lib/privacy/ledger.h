#pragma once

#include "base/json.h"
#include "privacy/accountant.h"
#include "privacy/lineage.h"
#include "privacy/plan.h"

namespace prefopt {

inline constexpr const char* kLedger = "privacy.json";
inline constexpr int kLedgerFormat = 2;

/// `privacy.json`: every noisy step that was ever begun in a run's folder, and their ε. Steps that a kill
/// lost stay in it, since someone may have seen them, and so do those of a run that was overwritten. Its
/// `total_epsilon` also counts the private runs that the starting weights and the reference came from.
class Ledger {
 public:
  /// Reads what the file already holds, and changes nothing. Refuses one that is damaged, that has fewer than
  /// `steps_taken`, or whose steps cannot be added to the plan's.
  Ledger(fs::path path, PrivacyPlan plan, int64_t steps_taken, Lineage earlier = {});

  [[nodiscard]] int64_t steps_spent() const;
  /// How many more steps the plan has, less those that would pass its target.
  [[nodiscard]] int64_t steps_left() const { return left_; }
  /// ε once they are taken.
  [[nodiscard]] double final_epsilon() const { return final_.epsilon; }

  /// The same with the earlier runs' steps. Nothing if one of those protected another unit.
  [[nodiscard]] std::optional<double> final_total();
  [[nodiscard]] const Lineage& earlier() const { return earlier_; }

  /// Counts one of them, durably, and returns a bound on ε with it. It is exact for the first steps and the
  /// last, and between them that of at most a two-hundredth more steps.
  double spend();
  /// What the file holds.
  [[nodiscard]] const Json& report() const { return report_; }

 private:
  void read_history();
  [[nodiscard]] std::vector<Spending> with_more(int64_t steps) const;

  fs::path path_;
  PrivacyPlan plan_;
  Accountant accountant_;
  std::vector<Spending> history_;  ///< the last is the plan's mechanism
  Lineage earlier_;
  std::string id_;
  Json report_;
  int64_t left_ = 0;
  Accountant::Bound final_{};
  Accountant::Bound ahead_{};  ///< of so many more steps:
  int64_t steps_ahead_ = 0;
  std::optional<double> total_ahead_;
  bool has_written_ = false;
};

/// The run that wrote the ledger at `path`, with no name.
Ancestor run_of_ledger(const Json& ledger, const fs::path& path);

/// The ledger at `path` with its total worked out for these runs too, if it does not know them all.
Json with_earlier_runs(Json ledger, const fs::path& path, const Lineage& earlier);

}  // namespace prefopt
