#include "commands/privacy_query.h"

#include "base/quantities.h"
#include "config/batch_size.h"
#include "config/options/value_types.h"
#include "report/run_files.h"
#include "run/inputs/inputs.h"
#include "train/privacy/accountant.h"
#include "train/privacy/ledger.h"
#include "train/privacy/renyi.h"
#include "train/privacy/settings.h"

namespace prefopt {
namespace {

template <class T>
T checked(const char* flag, const std::optional<T>& value, const ValueType<T>& type) {
  if (!value) throw InputError("{} is missing; give it, or a config", flag);
  if (!type.read(YAML::Node(fmt::to_string(*value))))
    throw InputError("{} cannot be {}: expected {}", flag, *value, type.description);
  return *value;
}

}  // namespace

void PrivacyQuery::complete_from(const Config& config) {
  if (!config.privacy.is_enabled())
    throw InputError("this config is not private; set privacy.dp_enabled=true");
  if (grows_with_ranks(config.training) && !config.distributed.processes && !sample_rate)
    throw InputError(
        "this config's batch size, and so its ε, depends on the count of ranks; add distributed.processes=N, "
        "or training.effective_batch_size");
  const Inputs inputs(config);
  const PrivacySettings settings(
      config, inputs.data.units,
      effective_batch_size(config.training, config.distributed.processes.value_or(1)));
  earlier = inputs.lineage;
  unit = settings.unit_name();
  sample_rate = sample_rate.value_or(settings.spending.sample_rate);
  steps = steps.value_or(settings.spending.steps);
  delta = delta.value_or(settings.delta);
  if (noise_multiplier || epsilon) return;
  noise_multiplier = config.privacy.noise_multiplier;
  epsilon = settings.target;
}

Json PrivacyQuery::answer() const {
  if (noise_multiplier.has_value() == epsilon.has_value())
    throw InputError("give either --noise-multiplier or --epsilon, and the other is found");
  GaussianSteps spending{checked("--sample-rate", sample_rate, number({.low = 1e-12, .high = 1})), 0,
                         checked("--steps", steps, integer(1))};
  const double its_delta = checked("--delta", delta, number(kDeltaRange));
  spending.noise_multiplier = epsilon ? calibrate_noise(spending.sample_rate, spending.steps, its_delta,
                                                        checked("--epsilon", epsilon, number(kEpsilonRange)))
                                      : checked("--noise-multiplier", noise_multiplier,
                                                number({.low = kLeastNoise, .high = kMostNoise}));
  const auto [its_epsilon, method] = Accountant(its_delta).bound({spending});
  Json answer{{"epsilon", its_epsilon},
              {"noise_multiplier", spending.noise_multiplier},
              {"delta", its_delta},
              {"sample_rate", spending.sample_rate},
              {"steps", spending.steps},
              {"accountant", method},
              {"epsilon_rdp", renyi_epsilon({&spending, 1}, its_delta)}};
  if (auto history = earlier.history_for(unit); history && !history->empty()) {
    history->push_back(spending);
    answer["total_epsilon"] = Accountant(its_delta).epsilon(*history);
  }
  return answer;
}

Json ledger_of_folder(const std::string& name) {
  fs::path folder = expand_home(name);
  for (const char* result : {run_files::kModel, run_files::kAdapter}) {
    if (is_run_folder(folder) && fs::exists(folder / result / kLedger)) folder /= result;
  }
  const ModelSource source(folder, "main", {});
  const Json ledger = read_ledger(source);
  if (ledger.is_null())
    throw InputError("{} has no {}, so it is not the result of a private run; name one that is, or a config",
                     name, kLedger);
  const Lineage earlier = lineage_of(source).earlier();
  return in_json_file(folder / kLedger, [&] { return with_earlier_runs(ledger, folder / kLedger, earlier); });
}

std::string describe_privacy(const Json& answer) {
  const auto value = [&](const char* key) { return answer.at(key).get<double>(); };
  const std::string total =
      answer.contains("total_epsilon")
          ? fmt::format("with the earlier private runs that it builds on, the total is ε = {:.6g}\n",
                        value("total_epsilon"))
          : "";
  return fmt::format(
      "ε = {:.6g} at δ = {:.3g}\nnoise multiplier σ = {:.6g}, sample rate q = {:.6g}, {}\n"
      "Rényi accounting, the cross-check, gives ε = {:.6g}\n{}",
      value("epsilon"), value("delta"), value("noise_multiplier"), value("sample_rate"),
      counted(answer.at("steps"), "step"), value("epsilon_rdp"), total);
}

}  // namespace prefopt
