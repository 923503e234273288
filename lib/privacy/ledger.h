#pragma once

#include "base/json.h"
#include "privacy/accountant.h"
#include "privacy/plan.h"

namespace prefopt {

inline constexpr const char* kLedger = "privacy.json";
inline constexpr int kLedgerFormat = 1;

/// `privacy.json`: every noisy step that was ever begun in a run's folder, and their ε. Steps that a kill
/// lost stay in it, since someone may have seen them, and so do those of a run that was overwritten.
class Ledger {
 public:
  /// Reads what the file already holds, and changes nothing. Refuses one that is damaged, that has fewer than
  /// `steps_taken`, or whose steps cannot be added to the plan's.
  Ledger(fs::path path, PrivacyPlan plan, int64_t steps_taken);

  [[nodiscard]] int64_t steps_spent() const;
  /// How many more steps the plan has, less those that would pass its target.
  [[nodiscard]] int64_t steps_left() const { return left_; }
  /// ε once they are taken.
  [[nodiscard]] double final_epsilon() const { return final_.epsilon; }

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
  Json report_;
  int64_t left_ = 0;
  Accountant::Bound final_{};
  Accountant::Bound ahead_{};  ///< of so many more steps:
  int64_t steps_ahead_ = 0;
  bool has_written_ = false;
};

}  // namespace prefopt
