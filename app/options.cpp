#include "config/options.h"

#include <iostream>

#include "commands.h"

namespace prefopt {

void add_options_command(CLI::App& app) {
  app.add_subcommand("options", "List every config key with its default and meaning")->callback([] {
    std::cout << options_markdown();
  });
}

}  // namespace prefopt
