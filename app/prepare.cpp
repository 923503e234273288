#include <iostream>
#include <memory>

#include "base/text/unicode.h"
#include "commands.h"
#include "report/disclosure.h"
#include "run/inputs/start.h"

namespace prefopt {

void add_prepare_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand(
      "prepare", "Download and tokenise all that a run needs, so that it can train offline");
  command.footer("Example: prefopt prepare config.yaml");
  const auto arguments = std::make_shared<ConfigArguments>();
  arguments->declare(command);
  command.callback([arguments] {
    const Config config = arguments->load();
    const LoadedInputs loaded(config);
    const Inputs& inputs = loaded.inputs;
    std::cout << printable(fmt::format("{}\n{}this run now needs no network\n", inputs.data.describe(),
                                       Disclosure(config.privacy).allows_times()
                                           ? fmt::format("the data took {:.2f} s; ", inputs.data.seconds)
                                           : ""));
  });
}

}  // namespace prefopt
