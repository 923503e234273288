#pragma once

#include "base/json/json.h"
#include "config/config.h"
#include "train/privacy/lineage.h"

namespace prefopt {

/// The flags of `prefopt privacy`, with either the noise multiplier or the target ε.
struct PrivacyQuery {
  /// Takes what is not yet given from a private run's config, and reads its data to count the units.
  void complete_from(const Config& config);
  /// The accountant's answer as JSON. Refuses a value that is missing or out of range.
  [[nodiscard]] Json answer() const;

  std::optional<double> sample_rate;
  std::optional<int64_t> steps;
  std::optional<double> delta;
  std::optional<double> noise_multiplier;
  std::optional<double> epsilon;
  Lineage earlier;  ///< the runs that a config builds on
  std::string unit;
};

/// Reads the ledger of a run, a checkpoint, a model or an adapter, with a total over all its earlier runs.
Json ledger_of_folder(const std::string& name);

/// Formats PrivacyQuery::answer() for people.
std::string describe_privacy(const Json& answer);

}  // namespace prefopt
