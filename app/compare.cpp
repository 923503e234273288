#include "commands/compare.h"

#include <iostream>

#include "decoding_flags.h"

namespace prefopt {

void add_compare_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("compare", "Measure two models' answers, and have a judge pick the better");
  command.footer("Example: prefopt compare runs/sft runs/dpo --prompts questions.txt --judge runs/reward");
  const auto request = std::make_shared<CompareRequest>();
  command.add_option("A", request->models[0], kModelHelp)->required();
  command.add_option("B", request->models[1], "The model to set against it, whose win rate is given")
      ->required();
  command
      .add_option("--judge", request->judge,
                  "{check: KIND}, {command: [program, arguments]}, {url: URL, model: NAME}, a reward model, "
                  "or a list")
      ->type_name("JUDGE");
  add_decoding_flags(command, *request);
  command.add_option("-o,--output", request->page, "The page of the answers side by side")
      ->type_name("FILE")
      ->capture_default_str();
  command
      .add_option("--answers", request->answers_file, "Also write a line of JSON for each pair of answers")
      ->type_name("FILE");
  command.add_flag("--json", request->json, "Print one JSON object");
  command.callback([request] { compare(*request, std::cout); });
}

}  // namespace prefopt
