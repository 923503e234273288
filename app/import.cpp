#include "config/import/import.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <iostream>

#include "base/console/progress.h"
#include "base/console/terminal.h"
#include "commands.h"

namespace prefopt {

void add_import_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand(
      "import",
      "Translate a config of TRL, Axolotl, LLaMA-Factory, open-instruct, MaxText or Safe Synthesizer");
  command.footer("Example: prefopt import trl-dpo.yaml > config.yaml");
  const auto request = std::make_shared<foreign::ImportRequest>();
  command.add_option("FILE", request->file, "YAML, JSON, or a shell script or command line with flags")
      ->required();
  command
      .add_option("--from", request->from,
                  fmt::format("The trainer that the file is for: {}. Default: known by its keys",
                              fmt::join(foreign::dialect_ids(), ", ")))
      ->check(CLI::IsMember(foreign::dialect_ids()))
      ->option_text("TRAINER");
  command
      .add_option("--trainer", request->trainer,
                  "The TRL trainer that the file is for, since TRL's YAML does not say")
      ->check(CLI::IsMember({"dpo", "orpo", "cpo", "sft", "kto", "reward", "grpo", "distill"}));
  const auto dropped = std::make_shared<std::vector<std::string>>();
  command.add_option("--drop", *dropped, "Keys to leave out, although that changes the result")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("KEY,…");
  command.callback([request, dropped] {
    const foreign::Imported imported = foreign::import_config(*request);
    foreign::require_same_meaning(*request, imported, *dropped);
    std::cout << imported.yaml;
    if (!is_terminal(STDOUT_FILENO)) notice(imported.comments);
  });
}

}  // namespace prefopt
