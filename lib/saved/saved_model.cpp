#include "saved/saved_model.h"

#include <ATen/ops/empty.h>

#include "base/console/progress.h"
#include "data/encode/encoder.h"
#include "model/adapter/peft_config.h"
#include "model/families/quantization.h"
#include "report/run_files.h"
#include "saved/base_location.h"
#include "saved/gguf/packed_files.h"
#include "saved/gguf/tensors.h"
#include "saved/loader.h"

namespace prefopt {
namespace {

/// The model or adapter that a run saved, if `name` is a run's folder, and otherwise `name` itself.
std::string result_of(const std::string& name) {
  const fs::path folder = expand_home(name);
  if (has_manifest(folder) && !has_shards(folder))
    ShardFolder{folder};  // NOLINT(bugprone-unused-raii): throws the reason
  if (!is_run_folder(folder)) return name;
  if (const fs::path record = folder / run_files::kBest / run_files::kBestRecord; fs::exists(record)) {
    notice(fmt::format("{} stands for its best/, from step {}", name,
                       member(read_json_object(record), "step").dump()));
    return folder / run_files::kBest;
  }
  for (const char* result : {run_files::kModel, run_files::kAdapter}) {
    if (fs::is_directory(folder / result)) return folder / result;
  }
  throw InputError(
      "the run in {} has saved no model or adapter; let it finish, or name one of the steps in its "
      "checkpoints/",
      name);
}

bool is_adapter(const std::string& name) {
  if (const fs::path folder = expand_home(name); fs::exists(folder))
    return fs::exists(folder / kAdapterConfig);
  try {
    return ModelSource(name, "main", HubSettings::from_environment(), kAdapterConfig)
        .find(kAdapterConfig)
        .has_value();
  } catch (const InputError&) {
    return false;  // Opening it as a model will say what is wrong.
  }
}

std::shared_ptr<const gguf::Reader> open_if_gguf(const std::string& name) {
  const fs::path path = expand_home(name);
  std::error_code absent;
  const bool is_gguf = path.extension() == ".gguf" && fs::is_regular_file(path, absent);
  return is_gguf ? std::make_shared<const gguf::Reader>(path) : nullptr;
}

ModelFolder open_base(const AdapterFolder& adapter, const std::optional<std::string>& base,
                      int64_t max_length) {
  if (base) return {*base, "main", max_length};
  try {
    const auto name = member_or<std::string>(adapter.config, "base_model_name_or_path", "");
    if (name.empty()) throw InputError("it names none");
    return {locate_base(name, adapter.base.digest, run_folder_of(adapter.source.folder())),
            member_or<std::string>(adapter.config, "revision", "main"), max_length};
  } catch (const InputError& error) {
    throw InputError("cannot open the adapter's base model ({}); name it with --base", error.what());
  }
}

}  // namespace

std::optional<fs::path> run_folder_of(const fs::path& model) {
  fs::path run = fs::absolute(model).lexically_normal();
  // A result lies one level below its run, and a checkpoint two.
  for (int level = 0; level < 3 && !is_run_folder(run); ++level) run = run.parent_path();
  return fs::exists(model) && is_run_folder(run) ? std::optional(run) : std::nullopt;
}

Conversations conversations_behind(const std::string& model) {
  const auto run = run_folder_of(expand_home(model));
  return run ? Conversations(*run / run_files::kConversations) : Conversations();
}

StoredWeights::StoredWeights(const ModelSource& source, const Layout& layout, Weights kind,
                             const NewTokens& new_tokens)
    : embedding_(layout.naming().embedding) {
  if (!has_shards(source.folder())) {
    type_ = held_type_ = files_.emplace(source, layout, kind, new_tokens).type();
    return;
  }
  const ShardFolder& folder = shards_.emplace(source.folder());
  for (const Parameter& parameter : layout.parameters()) type_ = held_type_ = stored_type(parameter);
  if (const auto& manifest = folder.manifest())
    type_ = StoredType::named(manifest->saved_type).value_or(type_);
}

StoredWeights::StoredWeights(std::shared_ptr<const gguf::Reader> file, const ModelFolder& model)
    : read_gguf_([file = std::move(file), &model, description = gguf::describe(model.spec, model.config)](
                     const Parameter& parameter, bool as_codes) {
        return (as_codes ? gguf::read_codes : gguf::read_parameter)(*file, parameter, model.spec,
                                                                    description);
      }) {}

SourceTensors StoredWeights::inheritance(const Layout& layout, bool keeps_mxfp4) const {
  if (!shards_) return files_ ? files_->inheritance(layout, keeps_mxfp4) : SourceTensors();
  const Shards& shards = shards_->shards();
  SourceTensors inherited{.copy = [&shards](const TensorInfo& tensor, const ByteSink& take) {
    for (int64_t begin = 0; begin < tensor.elements(); begin += kPieceElements) {
      const int64_t count = std::min(kPieceElements, tensor.elements() - begin);
      std::string piece(count * element_bytes(tensor.dtype), '\0');
      shards.read(tensor.name, begin, begin + count, piece.data());
      take(piece);
    }
  }};
  for (const TensorInfo& tensor : shards.tensors()) {
    if (layout.find(tensor.name) == nullptr && layout.naming().carries(tensor.name))
      inherited.carried.push_back(tensor);
  }
  return inherited;
}

at::Tensor StoredWeights::operator()(const Parameter& parameter) const {
  if (read_gguf_) return read_gguf_(parameter, false);
  at::Tensor values = at::empty(parameter.shape);
  if (files_) files_->read(parameter, values);
  if (shards_)
    read_from_shards(shards_->shards(), find(parameter).name, stored_type(parameter), 0, values.view(-1));
  return values;
}

void StoredWeights::read_all(const Parameters& parameters) const {
  if (files_) {
    files_->read_all(parameters);
    return;
  }
  const Waiting waiting(shards_ ? "reading the checkpoint" : "decoding the file");
  for (const Parameter& parameter : parameters.layout().parameters()) {
    if (read_gguf_ && parameter.format) {
      parameters.assign_codes(parameter, read_gguf_(parameter, true));
    } else {
      parameters.assign(parameter, [&](const at::Tensor& values) { values.copy_((*this)(parameter)); });
    }
  }
}

const TensorInfo& StoredWeights::find(const Parameter& parameter) const {
  const TensorInfo* head = shards_ ? shards_->shards().find(parameter.name) : nullptr;
  if (head == nullptr && shards_ && parameter.name == embedding_) head = shards_->shards().find(kHead);
  if (head != nullptr && head->shape == parameter.shape) return *head;
  throw InputError("the shards do not hold {} in the shape that the config implies; copy them all again",
                   parameter.name);
}

StoredType StoredWeights::stored_type(const Parameter& parameter) const {
  if (const auto type = StoredType::named(find(parameter).dtype)) return *type;
  throw InputError("{} is {}; `prefopt consolidate` keeps any type", parameter.name, find(parameter).dtype);
}

SavedModel::SavedModel(const std::string& name, const std::optional<std::string>& base, int64_t max_length)
    : source(result_of(name)),
      gguf(open_if_gguf(source)),
      adapter(is_adapter(source) ? std::optional<AdapterFolder>(std::in_place, source) : std::nullopt),
      model(adapter ? open_base(*adapter, base, max_length)
            : gguf  ? ModelFolder({source, gguf::unpack_files(*gguf)}, max_length)
                    : ModelFolder(source, "main", max_length)),
      base_is_named(base.has_value()) {
  const Notes notes = Notes::read(own_source());
  const auto run = run_folder_of(expand_home(source));
  prompt_format = notes.prompt_format ? *notes.prompt_format
                  : run || notes.runs ? PromptFormat::of_earlier_model(run)
                                      : PromptFormat();
  needs_fp32 = notes.needs_fp32;
  if (adapter) model.grow_vocabulary(adapter->base.vocabulary, max_length);
  if (adapter && is_reward_adapter(adapter->config)) {
    model.make_reward_model(max_length);
    // TRL's adapters have their padding token only in their tokenizer.
    if (!prompt_format.pads_as_base && has_tokenizer(tokenizer_source())) {
      const Tokenizer tokenizer(tokenizer_source());
      Encoder encoder(tokenizer, model.spec.vocabulary, model.spec.eos);
      model.agree_on_padding(encoder, false);
    }
  }
  if (adapter && adapter->base.was_nf4) choose_quantization(model.spec, Quantize::nf4);
  if (adapter) adapter_spec = adapter->spec_for(model.spec);
}

DataConfig SavedModel::data_config() const {
  DataConfig data = default_config().data;
  data.max_length = std::max<int64_t>(model.spec.max_positions, 2);
  data.as_chat = prompt_format.as_chat;
  data.special_tokens = prompt_format.special_tokens;
  return data;
}

EncodingSettings SavedModel::scoring_settings(const DataConfig& data, const Tokenizer& tokenizer) const {
  const Json& pad = member(text_config(model.config), "pad_token_id");

  EncodingSettings settings =
      EncodingSettings::of(data, Needs::every_answer, tokenizer, model.spec.max_positions);
  settings.row.refuses_media = model.spec.is_multimodal();
  settings.encoding.has_reward_head = true;
  if (pad.is_number_integer()) settings.encoding.pad = pad.get<Token>();
  return settings;
}

TrainingConfig SavedModel::with_precision(TrainingConfig hardware) const {
  if (needs_fp32 && hardware.precision == Precision::bf16)
    warn(fmt::format("bf16 rounds away much of the training of {}; fp32 gives its own results", source));
  if (needs_fp32 && !hardware.precision) hardware.precision = Precision::fp32;
  return hardware;
}

ModelSpec SavedModel::spec_for(std::span<const Example> examples) const {
  int64_t longest = 0;
  for (const Example& example : examples) longest = std::max(longest, example.longest_text());
  return parse_model_spec(model.config, longest);
}

SavedWeights::SavedWeights(const SavedModel& its_saved)
    : saved(its_saved),
      model(saved.gguf ? StoredWeights(saved.gguf, saved.model)
                       : StoredWeights(saved.model.source, saved.model.spec.layout(), Weights::model,
                                       saved.model.new_tokens)) {
  if (const auto& files = model.files()) saved.model.require_head(*files);
  if (!saved.adapter || !saved.adapter_spec) return;
  factors.emplace(saved.adapter->source, saved.adapter_spec->layout(), Weights::adapter);
}

void SavedWeights::check_base() const {
  const auto& files = model.files();
  if (!saved.adapter || !files || saved.adapter->fits(*files, saved.model.spec.layout())) return;
  const std::string cause =
      fmt::format("the adapter was trained on other weights than those in {}", saved.model.source.name());
  if (!saved.base_is_named)
    throw InputError("{}; name the right model with --base, or this one to use it all the same", cause);
  warn(cause);
}

LoadedModel SavedWeights::load(const ops::Backend& backend) const {
  const std::optional<WeightFiles>& files = model.files();
  const auto read_base = [&](Parameters& into) {
    model.read_all(into);
    check_base();
  };
  ModelRecipe recipe{saved.model.spec, files ? &*files : nullptr, read_base, saved.adapter_spec};
  if (factors) recipe.read_adapter = [&stored = *factors](Parameters& into) { stored.read_all(into); };
  return load_model(recipe, {backend});
}

}  // namespace prefopt
