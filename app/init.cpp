#include <iostream>

#include "base/text/unicode.h"
#include "commands.h"
#include "commands/starter.h"

namespace prefopt {

void add_init_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("init", "Write a commented config and sample data to start from");
  command.footer("Example: prefopt init my-first-run");
  const auto folder = std::make_shared<std::string>(".");
  command.add_option("DIR", *folder, "The folder to fill. Default: the working directory");
  command.callback([folder] { std::cout << printable(write_starter(*folder)); });
}

}  // namespace prefopt
