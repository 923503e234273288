#include "commands/export/export.h"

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
  command
      .add_option("SOURCE", request->source,
                  "A run's folder, a checkpoint, or a model's or an adapter's folder or hub id")
      ->required();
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
      ->transform(CLI::IsMember(gguf_types(), CLI::ignore_case))
      ->excludes("--dtype");
  command
      .add_flag("!--no-measure", request->measures,
                "Do not evaluate the GGUF file on the run's held-out rows, and so refuse no type")
      ->needs("--gguf");
  command
      .add_flag("!--no-imatrix", request->tries_imatrix,
                "Do not try an importance matrix from the run's training rows")
      ->needs("--gguf");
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
