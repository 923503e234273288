#include "run/train.h"

#include <iostream>
#include <memory>

#include "base/console/stop.h"
#include "base/text/unicode.h"
#include "commands.h"
#include "run/summary.h"
#include "train/dist/launch.h"

namespace prefopt {

void add_train_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("train", "Tune a model");
  command.footer("Example: prefopt train config.yaml objective.algo=orpo");
  const auto arguments = std::make_shared<ConfigArguments>();
  arguments->declare(command);
  const CLI::Option* profile = command.add_flag("--profile", "At the end, print the time by phase and by op");
  command.callback([arguments, profile] {
    handle_stop_signals();
    const Config config = arguments->load_as_stated();
    run_on_ranks(config.distributed, config.training, [&](Group& group) {
      const auto summary = train(config, group, profile->as<bool>());
      if (!group.leads()) return;
      std::cout << printable(summary
                                 ? describe_summary(*summary)
                                 : config.output.dir +
                                       " holds this run, finished; output.overwrite=true trains it again\n")
                << std::flush;
    });
  });
}

}  // namespace prefopt
