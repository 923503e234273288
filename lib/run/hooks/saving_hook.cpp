#include "run/hooks/saving_hook.h"

#include <ATen/ops/zeros.h>

#include <cmath>

#include "base/console/progress.h"
#include "model/device/profile.h"
#include "report/run_files.h"
#include "saved/base_location.h"

namespace prefopt {
namespace {

Notes notes_of(const Config& config, const Inputs& inputs, const InputWeights& weights) {
  Lineage runs = inputs.lineage;
  if (!config.privacy.is_enabled()) runs.add(Ancestor{});
  return {{inputs.adapter ? weights.base_digest(inputs.model.spec) : "", "",
           inputs.model.spec.quantization == Quantization::to_nf4,
           inputs.adapter && inputs.model.new_tokens.stored_rows > 0 ? inputs.model.spec.vocabulary : 0},
          runs,
          config.privacy.is_enabled(),
          PromptFormat{inputs.as_chat, config.data.special_tokens,
                       prompt_form(config.data, inputs.data, inputs.tokenizer), inputs.adapter.has_value()}};
}

StoredType source_type(const Inputs& inputs, const InputWeights& weights) {
  if (inputs.adapter) return kFloat32;
  return weights.model ? weights.model->type()
                       : StoredType::named(inputs.model.spec.dtype).value_or(kFloat32);
}

}  // namespace

SavingHook::SavingHook(const Config& config, const RunFolder& folder, Group& group, const Inputs& inputs,
                       const InputWeights& weights, const LoadedModel& policy)
    : folder_(folder),
      group_(group),
      inputs_(inputs),
      policy_(policy),
      start_(policy.adapter ? weights.adapter : weights.model),
      inherited_(!policy.adapter && weights.model ? weights.model->inheritance(policy.base.layout())
                                                  : SourceTensors()),
      notes_(notes_of(config, inputs, weights)),
      is_stated_(config.output.dtype.has_value()),
      type_(StoredType::stated(config.output.dtype).value_or(source_type(inputs, weights))),
      checkpoint_files_(files_in(kFloat32)),
      files_(files_in(type_)) {}

SmallFiles SavingHook::files_in(const StoredType& type) const {
  const Tokenizer& tokenizer = inputs_.tokenizer;
  SmallFiles files = policy_.adapter
                         ? adapter_files(policy_.adapter->spec, inputs_.model, tokenizer.files())
                         : model_files(inputs_.model, tokenizer.files(), type, tokenizer.answer_endings());
  files[kNotes] = notes_.text();
  return files;
}

SmallFiles SavingHook::widened_files() const {
  SmallFiles files = checkpoint_files_;
  Notes notes = notes_;
  notes.needs_fp32 = true;
  files[kNotes] = notes.text();
  return files;
}

void SavingHook::on_start() {
  if (!group_.leads()) return;
  const fs::path& run = folder_.path();
  if (policy_.adapter && inputs_.model.source.commit().empty()) {
    write_file_atomically(run / run_files::kBasePath,
                          fs::absolute(inputs_.model.source.folder()).lexically_normal().string());
    remember_base(inputs_.model.source, notes_.base.digest);
  }
}

int64_t SavingHook::bytes_needed() const {
  int64_t bytes =
      policy_.trained().layout().size() * static_cast<int64_t>(c10::elementSize(widest_type().scalar));
  for (const auto& file : files_) bytes += std::ssize(file.second);
  // A new best/ is written beside the old one, and the result beside the final best/.
  return (folder_.config().keeps_best() ? 2 : 1) * (bytes + inherited_.carried_bytes());
}

void SavingHook::warn_of_rounding(const Schedule& schedule) const {
  if (widest_type().scalar == at::kFloat) return;
  const at::Tensor& values = policy_.trained().values();
  double squares = 0;
  for (const at::Tensor& piece : values.split(kPieceElements))
    squares += std::pow(piece.norm().item<double>(), 2);
  const double typical = std::sqrt(squares / static_cast<double>(values.numel()));
  const bool is_bf16 = type_.scalar == at::kBFloat16;
  // An adapter's update starts at zero, where only fp16 loses precision.
  const double half_spacing =
      policy_.adapter ? (is_bf16 ? 0 : 0x1p-22) : typical * (is_bf16 ? 0x1p-9 : 0x1p-12);
  // A step moves a weight by about the rate at most.
  const double reach = schedule.peak * static_cast<double>(schedule.steps);
  if (reach == 0 || reach >= half_spacing) return;
  warn_unrecorded(
      fmt::format("this run moves a weight by about {:.0e} at most, which saving in {} mostly rounds away; "
                  "set output.dtype=fp32",
                  reach, type_.in_option));
}

at::Tensor SavingHook::gather(const Parameter& parameter) const {
  std::vector<int64_t> first_rows(group_.size() + 1, parameter.shape[0]);
  first_rows[0] = 0;
  return take_rows(group_, policy_.trained().partition(), policy_.trained().values(), parameter, first_rows);
}

Rounding SavingHook::measure_rounding() const {
  const Waiting waiting("measuring what rounding would do to the weights");
  Rounding rounding(type_);
  for (const Parameter& parameter : policy_.trained().layout().parameters()) {
    const at::Tensor trained = gather(parameter);
    // A new adapter's update is in its up factors, which start at zero.
    if (!group_.leads() || (start_ ? !start_->holds(parameter) : !parameter.name.ends_with(kUpFactor)))
      continue;
    const at::Tensor start = at::zeros(parameter.shape);
    try {
      if (start_) start_->read(parameter, start);
      rounding.add(trained, start);
    } catch (const InputError&) {
      rounding.mark_unknown();  // The starting weights' file has changed, which must not fail the run.
    }
  }
  group_.barrier_without_timeout();
  return rounding;
}

void SavingHook::on_finish() {
  const Phase phase("saving", Phase::Kind::aside);
  const Rounding rounding = type_.scalar == at::kFloat ? Rounding(type_) : measure_rounding();
  if (rounding.is_large() && is_stated_) {
    warn(
        fmt::format("{}, and the run's figures and samples are from before it; output.dtype=fp32 keeps the "
                    "training whole",
                    rounding.describe()));
  } else if (rounding.is_large()) {
    notice(fmt::format("saving in fp32, since {}", rounding.describe()));
    type_ = kFloat32;
    files_ = widened_files();
  }
  write(folder_.result_path(), files_, type_);
}

void SavingHook::save_copy(const fs::path& path, const SmallFiles& more) const {
  const Phase phase("saving", Phase::Kind::aside);
  const bool widens = type_.scalar != at::kFloat && !is_stated_ && measure_rounding().is_large();
  SmallFiles files = widens ? widened_files() : files_;
  files.insert(more.begin(), more.end());
  write(path, files, widens ? kFloat32 : type_);
}

void SavingHook::write(const fs::path& path, const SmallFiles& files, const StoredType& type) const {
  const Layout& layout = policy_.trained().layout();
  if (group_.leads()) {
    folder_.require_own();
    const auto values = [&](const Parameter& parameter) {
      folder_.require_own();
      return gather(parameter);
    };
    write_folder(folder_.partial_result_path(), path, with_ledger(files, folder_.path()), layout, values,
                 policy_.adapter ? Weights::adapter : Weights::model, type, inherited_);
  } else {
    for (const Parameter& parameter : layout.parameters()) static_cast<void>(gather(parameter));
  }
  group_.barrier_without_timeout();
}

}  // namespace prefopt
