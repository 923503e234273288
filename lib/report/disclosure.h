#pragma once

#include "base/json/json.h"
#include "config/config.h"

namespace prefopt {

/// Decides what a run may write down. An ordinary run writes all that it knows. A private run writes only the
/// keys on an allow-list, so a new figure stays hidden until someone has checked that ε covers it.
class Disclosure {
 public:
  explicit Disclosure(const PrivacyConfig& privacy) : hides_data_(privacy.hides_data()) {}

  /// Whether a run may tell how long anything takes, or when it happens. Times reveal the rows' lengths.
  [[nodiscard]] bool allows_times() const { return !hides_data_; }
  /// Keeps the keys of a line of `metrics.jsonl` that may be written.
  [[nodiscard]] Json metrics(const Json& line) const;
  /// Keeps the keys of a whole or partial summary that may be written.
  [[nodiscard]] Json summary(const Json& summary) const;
  /// Whether a checkpoint may hold the member of RunState that has this name.
  [[nodiscard]] bool allows_state(std::string_view name) const;

 private:
  bool hides_data_;
};

}  // namespace prefopt
