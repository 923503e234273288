#include <iostream>
#include <memory>

#include "commands.h"
#include "commands/plan_query.h"

namespace prefopt {

void add_plan_command(CLI::App& app) {
  struct Arguments {
    ConfigArguments config;
    PlanQuery query;
    bool json = false;
  };
  CLI::App& command =
      *app.add_subcommand("plan", "Show a run's batches, steps and peak memory, without training");
  command.footer("Example: prefopt plan config.yaml training.device=cuda --memory 80GB");
  const auto arguments = std::make_shared<Arguments>();
  arguments->config.declare(command);
  command
      .add_option("--ranks", arguments->query.ranks,
                  "The number of ranks. Default: as many as `train` would start here")
      ->check(CLI::Range(1, 4096));
  command
      .add_option("--memory", arguments->query.memory,
                  "The memory of each rank, such as 80GB. Default: this machine's")
      ->type_name("SIZE");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.callback([arguments] {
    const Json answer = arguments->query.answer(arguments->config.load());
    std::cout << (arguments->json ? dump_json(answer) + "\n" : describe_plan(answer));
  });
}

}  // namespace prefopt
