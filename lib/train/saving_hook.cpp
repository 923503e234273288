#include "train/saving_hook.h"

#include "weights/weight_files.h"

namespace prefopt {

SavingHook::SavingHook(const RunFolder& folder, const Inputs& inputs, const Parameters& parameters,
                       const StoredType& type)
    : folder_(folder), parameters_(parameters), type_(type), files_(inputs.tokenizer.files()) {
  // Only the dtype changes: transformers 4 silently takes a default for a field in the newer spelling.
  Json config = inputs.model_config;
  if (config.contains("dtype")) config["dtype"] = type.in_config;
  if (config.contains("torch_dtype") || !config.contains("dtype")) config["torch_dtype"] = type.in_config;
  files_["config.json"] = dump_json(config, 2) + "\n";
  if (const auto path = inputs.source.find("generation_config.json")) {
    files_["generation_config.json"] = dump_json(read_json_object(*path), 2) + "\n";
  }
}

int64_t SavingHook::bytes_needed() const {
  int64_t bytes = parameters_.layout().size() * static_cast<int64_t>(c10::elementSize(type_.scalar));
  for (const auto& file : files_) bytes += std::ssize(file.second);
  return bytes;
}

void SavingHook::on_step(const StepReport& report) {
  if (!report.is_last) return;
  const fs::path partial = folder_.partial_model_path();
  try {
    fs::create_directories(partial);
    for (const auto& [name, content] : files_) write_file(partial / name, content);
    save_weights(parameters_, type_, partial);
    File(partial, File::Mode::read).sync();
    publish(partial, folder_.model_path());
  } catch (const RunError&) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw;
  }
}

}  // namespace prefopt
