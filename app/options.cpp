#include <iostream>

#include "commands.h"
#include "config/options/reference.h"

namespace prefopt {

void add_options_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("options", "List every config key with its default and meaning");
  command.footer("Example: prefopt options --schema > config.schema.json");
  const CLI::Option* schema = command.add_flag("--schema", "Print a JSON Schema instead, for editors");
  command.callback([schema] {
    std::cout << (schema->as<bool>() ? dump_json(options_schema(), 1) + "\n" : options_markdown());
  });
}

}  // namespace prefopt
