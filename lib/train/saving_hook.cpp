#include "train/saving_hook.h"

#include <cmath>

#include "base/progress.h"
#include "device/profile.h"

namespace prefopt {

SavingHook::SavingHook(const RunFolder& folder, Group& group, const Inputs& inputs, const Policy& policy,
                       const std::string& base_fingerprint)
    : folder_(folder),
      group_(group),
      parameters_(policy.trained()),
      type_(policy.saved_type),
      kind_(policy.adapter ? Weights::adapter : Weights::model),
      files_(
          policy.adapter
              ? adapter_files(policy.adapter->spec, inputs.model, base_fingerprint, inputs.tokenizer.files())
              : model_files(inputs.model, inputs.tokenizer.files(), type_, inputs.tokenizer.eos())),
      checkpoint_files_(policy.adapter ? files_
                                       : model_files(inputs.model, inputs.tokenizer.files(), kFloat32,
                                                     inputs.tokenizer.eos())) {}

int64_t SavingHook::bytes_needed() const {
  int64_t bytes = parameters_.layout().size() * static_cast<int64_t>(c10::elementSize(type_.scalar));
  for (const auto& file : files_) bytes += std::ssize(file.second);
  return bytes;
}

void SavingHook::warn_of_rounding(const Schedule& schedule) const {
  if (type_.scalar == at::kFloat) return;
  const double typical = parameters_.values().norm().item<double>() / std::sqrt(parameters_.values().numel());
  const bool is_bf16 = type_.scalar == at::kBFloat16;
  // An adapter's update starts at zero, where only fp16 runs out of digits.
  const double half_spacing =
      kind_ == Weights::adapter ? (is_bf16 ? 0 : 0x1p-22) : typical * (is_bf16 ? 0x1p-9 : 0x1p-12);
  const double reach =
      schedule.peak *
      static_cast<double>(schedule.steps);  // A step moves a weight by about the rate at most.
  if (reach == 0 || reach >= half_spacing) return;
  warn(
      fmt::format("this run moves a weight by about {:.0e} at most, which saving in {} mostly rounds away; "
                  "set output.dtype=fp32",
                  reach, type_.in_option));
}

void SavingHook::on_finish() {
  const Phase phase("saving", Phase::Kind::aside);
  // Sharded master weights come to the first rank one tensor at a time.
  const auto whole = [&](const Parameter& parameter) {
    std::vector<int64_t> first_rows(group_.size() + 1, parameter.shape[0]);
    first_rows[0] = 0;
    return take_rows(group_, parameters_.partition(), parameters_.values(), parameter, first_rows);
  };
  if (group_.leads()) {
    write_folder(folder_.partial_result_path(), folder_.result_path(), with_ledger(files_, folder_.path()),
                 parameters_.layout(), whole, kind_, type_);
  } else {
    for (const Parameter& parameter : parameters_.layout().parameters()) whole(parameter);
  }
  group_.wait_patiently();
}

}  // namespace prefopt
