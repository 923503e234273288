#pragma once

#include "commands.h"
#include "commands/prompted_model.h"

namespace prefopt {

/// Declares the flags that `generate`, `compare` and `eval` share. `request` must outlive the command.
inline void add_decoding_flags(CLI::App& command, DecodingRequest& request) {
  constexpr int64_t kMostSamples = 4096;
  // Take one text at a time, since CLI11 would split "[a, b]" in two for a list option.
  command
      .add_option_function<std::string>(
          "--prompt", [&request](const std::string& text) { request.prompts.push_back(text); },
          "A user's message; may be repeated")
      ->trigger_on_parse();
  command
      .add_option("--prompts", request.prompts_file,
                  "A prompt on each line, or any source of rows, as in data.eval")
      ->type_name("FILE");
  for (const auto& [flag, key] :
       {std::pair{"--columns", "data.columns"}, {"--ignore-columns", "data.ignore_columns"}}) {
    command
        .add_option_function<std::string>(
            flag,
            [&request, key](const std::string& value) { set_from_command_line(request.columns, key, value); },
            fmt::format("Like {}, for the rows of --prompts", key))
        ->needs("--prompts");
  }
  CLI::Option* system = command.add_option("--system", request.system, "A system message");
  command.add_flag("--raw", request.raw, "Continue the prompt as plain text, without the chat template")
      ->excludes(system);
  add_base_option(command, request.base);
  command.add_option("--max-tokens", request.max_tokens, "The most tokens of an answer")
      ->check(within(integer(1)))
      ->capture_default_str();
  command.add_option("--temperature", request.sampling.temperature, "The sampling temperature; 0 is greedy")
      ->check(within(number({.high = 100})))
      ->capture_default_str();
  command
      .add_option("--top-p", request.sampling.top_p,
                  "Sample among the likeliest tokens with this much probability")
      ->check(within(number({.high = 1, .open_low = true})))
      ->capture_default_str();
  command.add_option("--seed", request.sampling.seed, "The seed of the sampling")
      ->check(within(integer(0, INT64_MAX)))
      ->capture_default_str();
  command.add_option("--samples", request.samples, "Answers to each prompt")
      ->check(within(integer(1, kMostSamples)))
      ->capture_default_str();
  command
      .add_option("--batch-size", request.batch_size,
                  "The most answers at once. Default: 64, or 256 on a GPU")
      ->check(within(integer(1, kMostSamples)));
  add_choice(command, "--device", request.hardware.device, "The device, as for training.device");
  add_choice(command, "--precision", request.hardware.precision, "The precision, as for training.precision");
}

}  // namespace prefopt
