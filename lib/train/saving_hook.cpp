#include "train/saving_hook.h"

#include <cmath>

#include "base/progress.h"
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

void SavingHook::warn_of_rounding(const Schedule& schedule) const {
  if (type_.scalar == at::kFloat) return;
  const double typical = parameters_.values().norm().item<double>() / std::sqrt(parameters_.layout().size());
  const double half_spacing = typical * (type_.scalar == at::kBFloat16 ? 0x1p-9 : 0x1p-12);
  const double reach =
      schedule.peak *
      static_cast<double>(schedule.steps);  // A step moves a weight by about the rate at most.
  if (reach == 0 || reach >= half_spacing) return;
  warn(
      fmt::format("this run moves a weight by about {:.0e} at most, which saving in {} mostly rounds away; "
                  "set output.dtype=fp32",
                  reach, type_.in_option));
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
