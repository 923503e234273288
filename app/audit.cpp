#include "commands/audit.h"

#include <iostream>

#include "app/commands.h"

namespace prefopt {

void add_audit_command(CLI::App& app) {
  struct Arguments {
    ConfigArguments config;
    AuditRequest request;
  };
  CLI::App& command = *app.add_subcommand("audit", "Name the training rows that are probably mislabelled");
  command.footer("Example: prefopt audit runs/dpo --write clean.jsonl --drop 0.05");
  const auto arguments = std::make_shared<Arguments>();
  arguments->config.declare(command);
  AuditRequest& request = arguments->request;
  command.add_option("--top", request.top, "How many rows to print. Default: 20, or all with --json")
      ->check(within(integer(0)));
  CLI::Option* write =
      command.add_option("--write", request.write, "Save the training rows without the worst")
          ->type_name("FILE");
  write->needs(command.add_option("--drop", request.drop, "The share of the rows that --write leaves out")
                   ->check(within(number({.high = 0.5, .open_low = true})))
                   ->needs(write));
  command.add_flag("--json", request.json, "Print a line of JSON for each row, the worst first");
  command.callback([arguments] { audit(arguments->config.load(), arguments->request, std::cout); });
}

}  // namespace prefopt
