#include "commands/generate.h"

#include <iostream>

#include "commands.h"

namespace prefopt {

void add_generate_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("generate", "Answer prompts with a model, or with two side by side");
  command.footer("Example: prefopt generate runs/sft --compare runs/dpo --prompt Hello");
  const auto request = std::make_shared<GenerateRequest>();
  command.add_option("MODEL", request->model, kModelHelp)->required();
  // One text at a time, since CLI11 would read a list's "[a, b]" as two.
  command
      .add_option_function<std::string>(
          "--prompt", [request](const std::string& text) { request->prompts.push_back(text); },
          "A user's message; may be repeated")
      ->trigger_on_parse();
  command.add_option("--prompts", request->prompts_file, "A prompt on each line, or a data file's prompts")
      ->type_name("FILE");
  CLI::Option* system = command.add_option("--system", request->system, "A system message");
  command.add_flag("--raw", request->raw, "Continue the prompt as plain text, without the chat template")
      ->excludes(system);
  command.add_option("--compare", request->compare, "Another model, whose answers go on the right")
      ->type_name("MODEL");
  add_base_option(command, request->base);
  command.add_option("--max-tokens", request->max_tokens, "The most tokens of an answer")
      ->check(within(integer(1)))
      ->capture_default_str();
  command.add_option("--temperature", request->sampling.temperature, "The sampling temperature; 0 is greedy")
      ->check(within(number({.high = 100})))
      ->capture_default_str();
  command
      .add_option("--top-p", request->sampling.top_p,
                  "Sample among the likeliest tokens with this much probability")
      ->check(within(number({.high = 1, .open_low = true})))
      ->capture_default_str();
  command.add_option("--seed", request->sampling.seed, "The seed of the sampling")
      ->check(within(integer(0, INT64_MAX)))
      ->capture_default_str();
  command.add_option("--device", request->hardware.device, "The device, as for training.device")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  command.add_option("--precision", request->hardware.precision, "The precision, as for training.precision")
      ->check(CLI::IsMember({"auto", "fp32", "bf16"}));
  command.add_flag("--json", request->json, "Print a line of JSON for each prompt");
  command.callback([request] { generate(*request, std::cout); });
}

}  // namespace prefopt
