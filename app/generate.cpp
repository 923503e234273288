#include "commands/generate.h"

#include <iostream>

#include "decoding_flags.h"

namespace prefopt {

void add_generate_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("generate", "Answer prompts with a model, or with two side by side");
  command.footer("Example: prefopt generate runs/sft --compare runs/dpo --prompt Hello");
  const auto request = std::make_shared<GenerateRequest>();
  command.add_option("MODEL", request->model, kModelHelp)->required();
  add_decoding_flags(command, *request);
  command.add_option("--compare", request->compare, "Another model, whose answers go on the right")
      ->type_name("MODEL");
  command.add_flag("--json", request->json, "Print a line of JSON for each answer");
  command.callback([request] { generate(*request, std::cout); });
}

}  // namespace prefopt
