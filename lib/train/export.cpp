#include "train/export.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "base/progress.h"
#include "config/config_file.h"
#include "model/peft_config.h"
#include "text/tokenizer.h"
#include "train/model_folder.h"
#include "train/shard_folder.h"

namespace prefopt {
namespace {

/// A run stands for its result.
std::string result_of(const ExportRequest& request) {
  const fs::path folder = expand_home(request.source);
  if (has_manifest(folder) && !has_shards(folder))
    ShardFolder{folder};  // NOLINT(bugprone-unused-raii): says why not
  if (!is_resolved_config(folder / "config.yaml")) return request.source;
  if (fs::is_directory(folder / "model")) return folder / "model";
  if (!fs::is_directory(folder / "adapter"))
    throw InputError(
        "the run in {} has saved no model or adapter; let it finish, or name one of the steps in its "
        "checkpoints/",
        request.source);
  return folder / "adapter";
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

ModelFolder open_base(const ExportRequest& request, const AdapterFolder& adapter) {
  if (request.base) return {*request.base, "main", 0};
  try {
    const auto name = member_or<std::string>(adapter.config, "base_model_name_or_path", "");
    if (name.empty()) throw InputError("it names none");
    return {name, member_or<std::string>(adapter.config, "revision", "main"), 0};
  } catch (const InputError& error) {
    throw InputError("cannot open the adapter's base model ({}); name it with --base", error.what());
  }
}

SmallFiles tokenizer_files(const ModelSource& source) {
  return has_tokenizer(source) ? Tokenizer(source).files() : SmallFiles();
}

/// A source's weights, from ordinary files or from shards, read one tensor at a time in float32.
class StoredWeights {
 public:
  StoredWeights(const ModelSource& source, const Layout& layout, Weights kind) {
    if (!has_shards(source.folder())) {
      type_ = files_.emplace(source, layout, kind).type();
      return;
    }
    const ShardFolder& folder = shards_.emplace(source.folder());
    for (const Parameter& parameter : layout.parameters()) type_ = stored_type(parameter);
    if (const auto& manifest = folder.manifest())
      type_ = StoredType::named(manifest->saved_type).value_or(type_);
  }

  /// For a checkpoint, the one that its run saves in.
  [[nodiscard]] StoredType type() const { return type_; }

  at::Tensor operator()(const Parameter& parameter) const {
    at::Tensor values = at::empty(parameter.shape);
    if (files_) files_->read(parameter, values);
    if (!shards_) return values;
    int64_t begin = 0;
    for (const at::Tensor& piece : values.view(-1).split(kPieceElements)) {
      const at::Tensor stored = at::empty(piece.sizes(), stored_type(parameter).scalar);
      shards_->shards().read(find(parameter).name, begin, begin + piece.numel(),
                             static_cast<char*>(stored.data_ptr()));
      begin += piece.copy_(stored).numel();
    }
    return values;
  }

 private:
  [[nodiscard]] const TensorHead& find(const Parameter& parameter) const {
    const TensorHead* head = shards_ ? shards_->shards().find(parameter.name) : nullptr;
    if (head == nullptr && shards_ && parameter.name == kEmbedding) head = shards_->shards().find(kHead);
    if (head != nullptr && head->shape == parameter.shape) return *head;
    throw InputError("the shards do not hold {} in the shape that the config implies; copy them all again",
                     parameter.name);
  }

  [[nodiscard]] StoredType stored_type(const Parameter& parameter) const {
    if (const auto type = StoredType::named(find(parameter).dtype)) return *type;
    throw InputError("{} is {}; `prefopt consolidate` keeps any type", parameter.name, find(parameter).dtype);
  }

  std::optional<WeightFiles> files_;
  std::optional<ShardFolder> shards_;
  StoredType type_ = kFloat32;
};

/// Adds an adapter's updates to a model's tensors as they pass, in float32.
class Merger {
 public:
  Merger(const Adapter& adapter, at::ScalarType saved) : adapter_(adapter), saved_(saved) {}

  at::Tensor operator()(const Parameter& parameter, at::Tensor values) {
    const std::string module = parameter.name.substr(0, parameter.name.rfind('.'));
    const at::Tensor down = adapter_.parameters.weight(down_factor(module)).value;
    if (!down.defined() || parameter.kind != Parameter::Kind::matrix) return values;
    const at::Tensor update =
        adapter_.parameters.weight(up_factor(module)).value.mm(down).mul_(adapter_.spec.scale());
    values.add_(update);
    update_squares_ += std::pow(update.norm().item<double>(), 2);
    rounding_squares_ += std::pow(values.sub(values.to(saved_)).norm().item<double>(), 2);
    return values;
  }

  /// The error of rounding to the saved type, relative to the size of the update.
  [[nodiscard]] double rounding() const {
    return update_squares_ > 0 ? std::sqrt(rounding_squares_ / update_squares_) : 0;
  }

 private:
  const Adapter& adapter_;
  at::ScalarType saved_;
  double update_squares_ = 0;
  double rounding_squares_ = 0;
};

}  // namespace

std::string export_folder(const ExportRequest& request) {
  const fs::path out = claim_new_folder(request.out);
  const fs::path partial = partial_path(out);
  const std::string source = result_of(request);
  const auto type_for = [&](const auto& files) {
    return StoredType::named(request.dtype).value_or(files.type());
  };
  const auto done = [&](const char* what, const StoredType& type) {
    return fmt::format("wrote {} in {} to {}\n", what, type.in_option, request.out);
  };

  if (!is_adapter(source)) {
    const ModelFolder model(source, "main", 0);
    if (request.merge || request.base)
      throw InputError("{} is a whole model, so --merge and --base have no effect; remove them", source);
    const StoredWeights files(model.source, model.spec.layout(), Weights::model);
    const StoredType type = type_for(files);
    write_folder(partial, out,
                 model_files(model, with_ledger(tokenizer_files(model.source), model.source.folder()), type),
                 model.spec.layout(), std::cref(files), Weights::model, type);
    return done("the model", type);
  }

  const AdapterFolder folder(source);
  const ModelFolder base = open_base(request, folder);
  const AdapterSpec spec = folder.spec_for(base.spec);
  const StoredWeights factors(folder.source, spec.layout(), Weights::adapter);
  // The adapter's own has the template that it was trained with.
  SmallFiles tokenizer = with_ledger(
      tokenizer_files(has_tokenizer(folder.source) ? folder.source : base.source), folder.source.folder());
  if (!request.merge) {
    write_folder(partial, out, adapter_files(spec, base, folder.base_fingerprint, std::move(tokenizer)),
                 spec.layout(), std::cref(factors), Weights::adapter, type_for(factors));
    return done("the adapter", type_for(factors)) + "--merge makes a plain model of it\n";
  }

  const Adapter adapter(spec, at::kFloat);
  for (const Parameter& factor : adapter.parameters.layout().parameters())
    adapter.parameters.master(factor).copy_(factors(factor));
  const WeightFiles files(base.source, base.spec.layout());
  if (!folder.fits(files.fingerprint(base.spec.layout()))) {
    const std::string cause =
        fmt::format("the adapter was trained on other weights than those in {}", base.source.name());
    if (!request.base)
      throw InputError("{}; name the right model with --base, or this one to merge all the same", cause);
    warn(cause);
  }
  const StoredType type = type_for(files);
  Merger merge(adapter, type.scalar);
  write_folder(
      partial, out, model_files(base, std::move(tokenizer), type), base.spec.layout(),
      [&](const Parameter& parameter) {
        const at::Tensor values = at::empty(parameter.shape);
        files.read(parameter, values);
        return merge(parameter, values);
      },
      Weights::model, type);
  if (merge.rounding() > 0.25) {
    warn(fmt::format(
        "rounding to {} adds an error of {:.0f}% of the adapter's update; --dtype fp32 keeps it whole",
        type.in_option, 100 * merge.rounding()));
  }
  return done("the merged model", type);
}

}  // namespace prefopt
