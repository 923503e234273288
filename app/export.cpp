#include "commands/export.h"

#include <iostream>
#include <memory>

#include "base/text/unicode.h"
#include "commands.h"

namespace prefopt {

void add_export_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand(
      "export", "Write a run, a checkpoint, a model or an adapter as a Hugging Face folder or a GGUF file");
  command.footer("Example: prefopt export runs/my-lora merged --merge");
  const auto request = std::make_shared<ExportRequest>();
  command.add_option("SOURCE", request->source, kModelHelp)->required();
  command.add_option("OUT", request->out, "A new folder, or with --gguf a new file")->required();
  command.add_flag("--merge", request->merge, "Add the adapter to its base model, which gives a plain model");
  command.add_flag("--into-original", request->into_original,
                   "Merge a QLoRA adapter into the weights from before their quantisation, which is not the "
                   "model that was evaluated");
  add_choice(
      command, "--dtype", request->dtype,
      "The type of the weights. Auto is the source's; with --merge it is the base model's, or fp32 where "
      "that would round much of the training away");
  command
      .add_option("--gguf", request->gguf,
                  "Write one merged file of this type for llama.cpp, and a Modelfile for Ollama beside it")
      ->check(CLI::IsMember({"f32", "f16", "bf16", "q8_0"}))
      ->excludes("--dtype");
  command
      .add_option_function<std::string>(
          "--quantization",
          [request](const std::string& word) { request->quantization = parse_choice<Quantize>(word); },
          "How the base was held when another trainer made this adapter: nf4 for QLoRA")
      ->check(CLI::IsMember({"nf4"}));
  add_base_option(command, request->base);
  command.callback([request] {
    std::cout << printable(request->gguf ? export_gguf(*request, *request->gguf) : export_folder(*request));
  });
}

}  // namespace prefopt
