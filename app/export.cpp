#include "commands/export.h"

#include <iostream>
#include <memory>

#include "base/unicode.h"
#include "commands.h"

namespace prefopt {

void add_export_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand(
      "export", "Write a run, a checkpoint, a model or an adapter as a Hugging Face folder");
  command.footer("Example: prefopt export runs/my-lora merged --merge");
  const auto request = std::make_shared<ExportRequest>();
  command.add_option("SOURCE", request->source, kModelHelp)->required();
  command.add_option("OUT", request->out, "A new folder")->required();
  command.add_flag("--merge", request->merge, "Add the adapter to its base model, which gives a plain model");
  command
      .add_flag("--into-original", request->into_original,
                "Merge a QLoRA adapter into the weights from before their quantisation, which is not the "
                "model that was evaluated")
      ->needs("--merge");
  command
      .add_option(
          "--dtype", request->dtype,
          "The type of the weights. Auto is the source's; with --merge it is the base model's, or fp32 where "
          "that would round "
          "much of the training away")
      ->check(CLI::IsMember({"auto", "fp32", "bf16", "fp16"}));
  add_base_option(command, request->base);
  command.callback([request] { std::cout << printable(export_folder(*request)); });
}

}  // namespace prefopt
