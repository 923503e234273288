#include "train/privacy/settings.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/crypto/hash.h"
#include "base/error.h"
#include "config/options/config_file.h"
#include "train/privacy/accountant.h"

namespace prefopt {

PrivacySettings::PrivacySettings(const Config& config, int64_t its_units, int64_t its_batch)
    : units(its_units),
      batch(its_batch),
      spending{ratio(batch, units), config.privacy.noise_multiplier.value_or(0),
               config.training.max_steps.value_or(
                   ceil_fraction(config.training.epochs / static_cast<double>(batch), units))},
      delta(config.privacy.delta.value_or(std::min(1e-5, std::pow(static_cast<double>(units), -1.2)))),
      clip_norm(config.privacy.per_sample_max_grad_norm),
      unit_column(config.privacy.unit_column),
      insecure_seed(config.privacy.insecure_seed),
      config_digest(digest_of(resolved_yaml(config))) {
  constexpr double kDefaultEpsilon = 8;
  if (!config.privacy.noise_multiplier) target = config.privacy.epsilon.value_or(kDefaultEpsilon);
  const std::string counted =
      fmt::format("{} {}", units, unit_column ? "values of privacy.unit_column" : "rows");
  if (batch > units) {
    throw InputError(
        "the effective batch size is {}, which is larger than the data's {}; lower "
        "training.effective_batch_size",
        batch, counted);
  }
  if (delta >= ratio(1, units)) {
    throw InputError(
        "privacy.delta is {}, at or above 1/n for the data's {}, which would allow giving one of them "
        "away whole; lower it, or leave it out",
        delta, counted);
  }
}

double PrivacySettings::find_noise() const {
  return target ? calibrate_noise(spending.sample_rate, spending.steps, delta, *target)
                : spending.noise_multiplier;
}

}  // namespace prefopt
