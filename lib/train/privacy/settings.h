#pragma once

#include <optional>
#include <string>

#include "config/config.h"
#include "train/privacy/mechanism.h"

namespace prefopt {

/// The parameters of a private run's guarantee. All of them are public.
struct PrivacySettings {
  /// Refuses a batch that is larger than the data, and a δ that would allow leaking a unit outright. Leaves
  /// the noise at 0 if it is yet to be found.
  PrivacySettings(const Config& config, int64_t its_units, int64_t its_batch);

  /// The noise multiplier that is given, or else the one that meets the target.
  [[nodiscard]] double find_noise() const;
  [[nodiscard]] std::string unit_name() const {
    return unit_column ? "rows with one " + *unit_column : "row";
  }

  int64_t units;
  int64_t batch;  ///< the units that a step draws on average
  GaussianSteps spending;
  double delta;
  double clip_norm;
  std::optional<double> target;
  std::optional<std::string> unit_column;
  std::optional<int64_t> insecure_seed;
  std::string config_digest;
};

}  // namespace prefopt
