#include "commands/sweep/sweep.h"

#include <iostream>

#include "app/commands.h"
#include "base/console/stop.h"

namespace prefopt {

void add_sweep_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("sweep", "Train each combination of some settings, and rank the runs");
  command.footer(
      "Example: prefopt sweep config.yaml 'training.learning_rate=[1e-5, 1e-4]' 'objective.beta=[0.1, 0.5]'");
  const auto request = std::make_shared<SweepRequest>();
  command.add_option("CONFIG", request->config, "A YAML file")->required();
  command
      .add_option("VALUES", request->assignments, "KEY=[A,B] varies a key, and KEY=VALUE holds for all runs")
      ->type_name("KEY=VALUE");
  command.add_option("--workers", request->workers, "How many runs train at once. Default: one for each GPU")
      ->check(within(integer(1, kMostLocalRanks)));
  command.add_flag("--no-early-stop", request->finishes_all,
                   "Also finish the runs that have clearly lost or collapsed");
  command.add_flag("--json", request->json, "Print a line of JSON for each run, the best first");
  command.callback([request] {
    handle_stop_signals();
    sweep(*request, std::cout);
  });
}

}  // namespace prefopt
