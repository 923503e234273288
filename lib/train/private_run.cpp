#include "train/private_run.h"

#include "base/progress.h"
#include "report/privacy_statement.h"

namespace prefopt {

PrivateRun::PrivateRun(PrivacyPlan its_plan, const fs::path& ledger_path, int64_t steps_taken,
                       const Lineage& earlier, Group& group)
    : plan(std::move(its_plan)) {
  const Waiting waiting("finding the noise for this ε");
  plan.spending.noise_multiplier = group.from_leader(group.leads() ? plan.find_noise() : 0);
  if (group.leads()) ledger.emplace(ledger_path, plan, steps_taken, earlier);
  last_step = group.from_leader(ledger ? steps_taken + ledger->steps_left() : 0);
}

void PrivateRun::announce() {
  if (!ledger) return;
  const auto& [rate, noise, steps] = plan.spending;
  notice(fmt::format(
      "privacy: ε = {:.4g} at δ = {:.3g} for {}; noise multiplier σ = {:.4g}, sample rate q = {:.4g} "
      "({} of {}), clipping norm {}",
      ledger->final_epsilon(), plan.delta, each_unit(plan.unit_name()), noise, rate, plan.batch, plan.units,
      plan.clip_norm));
  if (const int64_t lost = ledger->steps_spent() + ledger->steps_left() - last_step; lost > 0) {
    warn(fmt::format(
        "ε also counts {} earlier steps in this folder that were lost or overwritten{}", lost,
        last_step < steps ? fmt::format(", so the run ends after step {} of {}", last_step, steps) : ""));
  }
  const std::optional<double> total = ledger->final_total();
  if (total > ledger->final_epsilon())
    notice(
        fmt::format("privacy: with the earlier private runs that this one builds on, the total is ε = {:.4g}",
                    total.value_or(0)));
  for (const Ancestor& run : ledger->earlier().runs()) {
    if (!run.is_private()) {
      warn(fmt::format(
          "this run builds on {}, which prefopt trained without privacy; the rows that it was trained on are "
          "not protected, even if this run has them too",
          run.name));
    } else if (run.unit != plan.unit_name()) {
      warn(
          fmt::format("this run builds on {}, whose ε is for {}, so no total ε covers rows that both were "
                      "trained on; give "
                      "both the same privacy.unit_column",
                      run.name, each_unit(run.unit)));
    }
  }
  if (plan.insecure_seed)
    warn("privacy.insecure_seed is set, so this run is not private, and logs everything");
}

}  // namespace prefopt
