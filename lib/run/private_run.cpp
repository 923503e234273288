#include "run/private_run.h"

#include "base/console/progress.h"
#include "report/findings/privacy_statement.h"

namespace prefopt {

PrivateRun::PrivateRun(PrivacySettings its_settings, const fs::path& ledger_path, int64_t steps_taken,
                       const Lineage& earlier, Group& group)
    : settings(std::move(its_settings)) {
  const Waiting waiting("finding the noise for this ε");
  settings.spending.noise_multiplier = group.broadcast(group.leads() ? settings.find_noise() : 0);
  if (group.leads()) ledger.emplace(ledger_path, settings, steps_taken, earlier);
  last_step = group.broadcast(ledger ? steps_taken + ledger->steps_left() : 0);
}

void PrivateRun::spend_remaining_steps() {
  if (!ledger || ledger->steps_left() == 0) return;
  warn(fmt::format(
      "ε also counts the {} that early stopping left out, since the data decided where the run stopped",
      counted(ledger->steps_left(), "step")));
  ledger->spend(ledger->steps_left());
}

void PrivateRun::announce() {
  if (!ledger) return;
  const auto& [rate, noise, steps] = settings.spending;
  notice(fmt::format(
      "privacy: ε = {:.4g} at δ = {:.3g} for {}; noise multiplier σ = {:.4g}, sample rate q = {:.4g} "
      "({} of {}), clipping norm {}",
      ledger->final_epsilon(), settings.delta, describe_unit(settings.unit_name()), noise, rate,
      settings.batch, settings.units, settings.clip_norm));
  if (const int64_t lost = ledger->steps_spent() + ledger->steps_left() - last_step; lost > 0) {
    warn(fmt::format(
        "ε also counts {} in this folder, lost or overwritten{}", counted(lost, "earlier step"),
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
    } else if (run.unit != settings.unit_name()) {
      warn(
          fmt::format("this run builds on {}, whose ε is for {}, so no total ε covers rows that both were "
                      "trained on; give both the same privacy.unit_column",
                      run.name, describe_unit(run.unit)));
    }
  }
  if (settings.insecure_seed)
    warn("privacy.insecure_seed is set, so this run is not private, and logs everything");
}

}  // namespace prefopt
