#include "train/private_run.h"

#include "base/progress.h"

namespace prefopt {

PrivateRun::PrivateRun(PrivacyPlan its_plan, const fs::path& ledger_path, int64_t steps_taken, Group& group)
    : plan(std::move(its_plan)) {
  plan.spending.noise_multiplier = group.from_leader(group.leads() ? plan.find_noise() : 0);
  if (group.leads()) ledger.emplace(ledger_path, plan, steps_taken);
  last_step = group.from_leader(ledger ? steps_taken + ledger->steps_left() : 0);
}

void PrivateRun::announce() const {
  if (!ledger) return;
  const auto& [rate, noise, steps] = plan.spending;
  notice(fmt::format(
      "privacy: ε = {:.4g} at δ = {:.3g} for each {}; noise multiplier σ = {:.4g}, sample rate q = {:.4g} "
      "({} of {}), clipping norm {}",
      ledger->final_epsilon(), plan.delta, plan.unit_name(), noise, rate, plan.batch, plan.units,
      plan.clip_norm));
  if (const int64_t lost = ledger->steps_spent() + ledger->steps_left() - last_step; lost > 0) {
    warn(fmt::format(
        "ε also counts {} earlier steps in this folder that were lost or overwritten{}", lost,
        last_step < steps ? fmt::format(", so the run ends after step {} of {}", last_step, steps) : ""));
  }
  if (plan.insecure_seed)
    warn("privacy.insecure_seed is set, so this run is not private, and logs everything");
}

}  // namespace prefopt
