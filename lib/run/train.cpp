#include "run/train.h"

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "data/dataset/objective_choice.h"
#include "run/checkpoint/same_inputs.h"
#include "run/plan/private_length.h"
#include "run/run.h"

namespace prefopt {
namespace {

/// Decides the `auto` settings that the run's config records, since they define its result.
void decide_open_settings(Config& config, Group& group) {
  if (!is_decided(config.objective))
    run_local_leader_first(group, config,
                           [&] { choose_objective(config, ops::thread_count(config.training)); });
  if (!config.privacy.is_enabled() || config.data.max_length != DataConfig::kAutoLength) return;
  const Hardware hardware = hardware_of(ops::Backend::choose(config.training, group.world().local_rank),
                                        group.size(), count_neighbours(group).on_machine);
  int64_t length = 0;
  run_local_leader_first(group, config, [&] { length = private_length(config, hardware); });
  config.data.max_length = std::ranges::min(group.all_gather(length));
}

}  // namespace

std::optional<Summary> train(Config stated, Group& group, bool profiles, const Trial* trial) {
  if (profiles && !Disclosure(stated.privacy).allows_times())
    throw InputError(
        "--profile cannot be used with privacy.dp_enabled, since times tell of the rows; profile on public "
        "rows with privacy.insecure_seed");
  const WarningLog warnings;
  require_same_config(group, stated);
  decide_open_settings(stated, group);
  RunFolder folder(stated, group);
  const auto tracker =
      stated.output.mlflow && group.leads() ? std::make_unique<Tracker>(stated, folder.path()) : nullptr;
  if (folder.is_finished()) {
    const auto loaded = load_inputs(stated, Intent::resume, group);
    require_same_result(folder.path(), stated, loaded->inputs, loaded->files);
    if (tracker) tracker->catch_up();
    return std::nullopt;
  }
  try {
    if (trial != nullptr) trial->shared.use_for(stated);
    Summary summary = Run(stated, folder, group, tracker.get(), trial).train(profiles);
    if (tracker) tracker->finish(RunStatus::finished);
    return summary;
  } catch (const std::exception& error) {
    if (tracker)
      tracker->finish(dynamic_cast<const Stopped*>(&error) != nullptr ? RunStatus::killed
                                                                      : RunStatus::failed);
    throw;
  }
}

}  // namespace prefopt
