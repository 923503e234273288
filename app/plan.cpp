#include <iostream>
#include <memory>

#include "commands.h"
#include "commands/plan_query.h"

namespace prefopt {
namespace {

/// Loads a config that may have no rows. A model's folder, or its `config.json`, stands for a config that
/// names it.
Config load_for_plan(ConfigArguments arguments) {
  const fs::path path = expand_home(arguments.path);
  const fs::path model = path.filename() == "config.json" ? fs::absolute(path).parent_path() : path;
  if (std::error_code absent; fs::exists(model / "config.json", absent) && !is_run_folder(model)) {
    arguments.overrides.insert(arguments.overrides.begin(), "model.path=" + text("").write(model));
    arguments.path = "/dev/null";
  }
  return arguments.load_as_stated(false);
}

}  // namespace

void add_plan_command(CLI::App& app) {
  struct Arguments {
    ConfigArguments config;
    PlanQuery query;
    bool json = false;
  };
  CLI::App& command =
      *app.add_subcommand("plan", "Show a run's steps, memory, disk and time, without training");
  command.footer("Example: prefopt plan config.yaml training.device=cuda --memory 80GB");
  const auto arguments = std::make_shared<Arguments>();
  arguments->config.declare(command);
  command.get_option("CONFIG")->description(
      "A YAML file, a run's folder, or a model's folder or config.json");
  command
      .add_option("--ranks", arguments->query.ranks,
                  "The number of ranks. Default: as many as `train` would start here")
      ->check(CLI::Range(1, 4096));
  command
      .add_option("--memory", arguments->query.memory,
                  "The memory of each rank, such as 80GB. Default: this machine's")
      ->type_name("SIZE");
  command
      .add_option("--host-memory", arguments->query.host_memory,
                  "The memory of each machine with GPUs, which an offloaded optimizer must fit. Default: "
                  "this machine's, or no limit with --memory")
      ->type_name("SIZE");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.callback([arguments] {
    const Json answer = arguments->query.answer(load_for_plan(arguments->config));
    std::cout << (arguments->json ? dump_json(answer) + "\n" : describe_plan(answer));
  });
}

}  // namespace prefopt
