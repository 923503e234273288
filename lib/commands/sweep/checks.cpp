#include "commands/sweep/checks.h"

#include <fmt/ranges.h>

#include <map>

#include "base/os/machine.h"
#include "config/options/consistency.h"
#include "config/options/options.h"
#include "data/dataset/objective_choice.h"
#include "report/run_files.h"
#include "run/inputs/inputs.h"
#include "run/plan/remedies.h"
#include "run/run_settings.h"

namespace prefopt {

namespace {

void check_settings(const Config& config) {
  if (config.privacy.is_enabled())
    throw InputError(
        "a sweep cannot be private, since each run and the choice of the best would spend ε again; sweep on "
        "public rows, and train once with the best settings");
  if (config.data.eval.empty() && config.data.eval_fraction == 0)
    throw InputError("a sweep ranks its runs on held-out rows; set data.eval, or data.eval_fraction=0.1");
  for (const auto* sources : {&config.data.train, &config.data.eval}) {
    for (const Source& source : *sources) {
      if (is_pipe(expand_home(source.path)))
        throw InputError("{} is a pipe, which only one run could read; save the rows to a file", source.path);
    }
  }
}

void check_folder(const Config& config, int ranks) {
  const fs::path folder = expand_home(config.output.dir);
  if (!is_run_folder(folder)) return;
  if (config.output.overwrite)
    throw InputError(
        "{} holds a run, and a sweep replaces none; set output.overwrite=false to resume, or choose another "
        "output.dir",
        folder.string());
  if (const auto differences = result_differences(load_config(folder / run_files::kConfig), config, ranks);
      !differences.empty())
    throw InputError("{} holds a run with other settings: {}; choose another output.dir", folder.string(),
                     fmt::join(differences, ", "));
}

/// The settings that decide whether a run's inputs can be used, and whether it fits in memory.
std::string key_of_inputs(const Config& config) {
  std::string key;
  for (const Option& option : options()) {
    const bool is_number_of_update = option.key == "training.learning_rate" ||
                                     option.key == "training.weight_decay" ||
                                     option.key == "training.epochs" || option.key == "lora.alpha" ||
                                     (option.key == "objective.beta" && !config.is_online());
    if (!is_number_of_update && section_of(option.key) != "output") key += option.write(config) + "\n";
  }
  return key;
}

void check_inputs(Config config, int ranks, int workers) {
  Inputs inputs(config);
  config.data.max_length = inputs.data.decided_length(config.data);
  const int64_t step_size = effective_batch_size(config.training, ranks);
  Objective(config.objective).check_step_size(step_size);
  // Several ranks plan together, once they have met.
  if (ranks > 1) return;
  const ops::Backend backend = ops::Backend::choose(config.training);
  const Hardware hardware = hardware_of(backend, 1, backend.on_gpu() ? workers : 1);
  if (const Workload workload(config, inputs, step_size); !MemoryPlan(config, workload, hardware).fits())
    throw InputError("{}", describe_shortage(config, workload, hardware));
}

}  // namespace

void check_grid(Grid& grid, int ranks) {
  if (is_run_folder(expand_home(grid.folder)))
    throw InputError("{} holds a single run; choose another output.dir for the sweep", grid.folder);
  if (const std::string cause = why_unwritable(expand_home(grid.folder)); !cause.empty())
    throw InputError("output.dir: cannot write to {} ({}); choose another folder", grid.folder, cause);
  for (const GridPoint& point : grid.points) check_settings(point.config);
  if (grid.points[0].settings.contains("training.seed") && grid.points[0].config.data.eval.empty())
    throw InputError(
        "each seed would hold out other rows, so the runs could not be ranked; name the held-out rows in "
        "data.eval");
  std::map<std::string, ObjectiveConfig> objectives;
  for (GridPoint& point : grid.points) {
    Config& config = point.config;
    const auto [known, is_new] = objectives.try_emplace(key_of_inputs(config));
    at_place(point.name, [&] {
      if (is_new) choose_objective(config, usable_cores());
      if (is_new) known->second = config.objective;
      config.objective.algo = known->second.algo;
      config.objective.on_policy = known->second.on_policy;
      check_consistency(config);
      if (is_new) check_inputs(config, ranks, grid.workers);
    });
    check_folder(config, ranks);
    config.output.overwrite = false;
  }
}

}  // namespace prefopt
