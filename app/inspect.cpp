#include <iostream>
#include <memory>

#include "base/console/progress.h"
#include "commands.h"
#include "commands/kept_rows.h"
#include "data/batch/sharing.h"
#include "report/findings/inspection.h"
#include "run/inputs/inputs.h"
#include "train/objective/objective.h"

namespace prefopt {

void add_inspect_command(CLI::App& app) {
  struct Arguments {
    ConfigArguments config;
    bool json = false;
    int rows = 2;
    std::optional<std::string> write;
  };
  CLI::App& command = *app.add_subcommand("inspect", "Show what the model will see; needs no weights");
  command.footer("Example: prefopt inspect config.yaml data.max_length=64");
  const auto arguments = std::make_shared<Arguments>();
  arguments->config.declare(command);
  CLI::Option* json =
      command.add_flag("--json", arguments->json, "Print each kept training row's token ids, a line each");
  command.add_option("--rows", arguments->rows, "How many rows to show as text")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str()
      ->excludes(json);
  command.add_option("--write", arguments->write, "Save the training rows that are kept, as JSONL")
      ->type_name("FILE");
  command.callback([arguments] {
    const Config config = arguments->config.load();
    std::optional<KeptRowsFile> kept;
    if (arguments->write) kept.emplace(*arguments->write, config);
    Inputs inputs(config, Intent::inspect, kept ? kept->archive() : nullptr);
    if (kept) kept->write(inputs.data);
    if (arguments->json) {
      notice(inputs.data.describe());
      print_token_ids(std::cout, inputs.data, find_algorithm(config.objective.algo));
    } else if (config.is_online()) {
      print_prompts(std::cout, inputs.data, inputs.tokenizer, arguments->rows);
    } else {
      print_inspection(std::cout, inputs.data, inputs.tokenizer, arguments->rows,
                       find_algorithm(config.objective.algo), Objective(config.objective).scores_prompt());
      print_near_copies(std::cout, inputs.data);
      std::cout << sharing_in_whole_steps(config.training, config.data, inputs.data.train,
                                          inputs.model.spec.head.fit({}))
                       .describe()
                << '\n';
    }
  });
}

}  // namespace prefopt
