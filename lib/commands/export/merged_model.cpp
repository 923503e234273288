#include "commands/export/merged_model.h"

#include "base/console/progress.h"
#include "model/families/quantization.h"
#include "model/ops/linear/dequantize.h"

namespace prefopt {

SavedModel open_for_export(const ExportRequest& request) {
  SavedModel saved(request.source, request.base);
  if (saved.gguf)
    throw InputError("{} is already rounded for serving; export the model that it was made from",
                     saved.source);
  saved.model.refuse_value_head();
  if (!request.quantization) return saved;
  if (!saved.adapter)
    throw InputError("{} is a whole model, so --quantization has no effect; remove it", saved.source);
  saved.adapter->base.was_nf4 = true;
  choose_quantization(saved.model.spec, request.quantization);
  return saved;
}

std::optional<std::string> check_merge_target(const SavedModel& saved, bool into_original) {
  const bool was_nf4 = saved.adapter && saved.model.spec.quantization == Quantization::to_nf4;
  if (into_original && !was_nf4)
    throw InputError(
        "--into-original has no effect, since the adapter's run did not quantise its base; remove it");
  if (into_original)
    return "the adapter was trained on its base in NF4, and is merged into the original weights; this is not "
           "the model that was evaluated";
  if (was_nf4) notice("merging into the base as training had it, decoded from NF4");
  return std::nullopt;
}

MergedModel::MergedModel(const SavedModel& saved, bool into_original)
    : weights_(saved), layout_(folder_of(saved).spec.layout()) {
  if (!saved.adapter_spec) return;
  const Adapter& adapter = adapter_.emplace(*saved.adapter_spec, at::kFloat);
  if (weights_.factors) weights_.factors->read_all(adapter.parameters);
  modules_ = adapter.spec.modules_by_weight();
  if (saved.model.spec.quantization == Quantization::to_nf4 && !into_original)
    quantized_ = saved.model.spec.formats;
  std::erase_if(quantized_, [](const auto& entry) { return entry.second.is_mxfp4(); });
}

ModelFolder MergedModel::folder_of(const SavedModel& saved) {
  ModelFolder result = saved.model;
  // A trained copy of the embedding or of the head unties the two.
  if (saved.adapter_spec && !saved.adapter_spec->copies.empty() && result.spec.head.is_tied()) {
    result.config["tie_word_embeddings"] = false;
    text_config(result.config)["tie_word_embeddings"] = false;
    result.config.erase("tie_embedding");  // LFM2's own key would override the usual one.
    result.spec = parse_model_spec(result.config);
  }
  return result;
}

at::Tensor MergedModel::operator()(const Parameter& parameter) const {
  at::Tensor updated = merge(parameter);
  if (updated.defined()) return updated;
  const bool was_tied = weights_.saved.model.spec.tied && parameter.name == kHead;
  return weights_.model(was_tied ? *layout_.find(layout_.naming().embedding) : parameter);
}

Rounding MergedModel::check(const StoredType& type) const {
  Rounding rounding(type);
  if (type.scalar != at::kFloat) {
    const Waiting waiting("measuring what rounding would do to the weights");
    for (const Parameter& parameter : layout_.parameters()) merge(parameter, &rounding);
  }
  weights_.check_base();
  return rounding;
}

at::Tensor MergedModel::merge(const Parameter& parameter, Rounding* rounding) const {
  if (!adapter_) return {};
  if (const AdapterSpec::Copy* copy = adapter_->spec.copy_of(parameter.name)) {
    at::Tensor values = adapter_->parameters.weight(copy->parameter()).value;
    if (rounding != nullptr && copy->base != kRewardHead)
      rounding->add(values, weights_.model({copy->base, copy->shape, parameter.kind}));
    return values;
  }
  const auto module = modules_.find(parameter.name);
  const auto format = quantized_.find(parameter.name);
  if (module == modules_.end() && format == quantized_.end()) return {};
  at::Tensor base = weights_.model(parameter);
  if (format != quantized_.end())
    ops::decode_parameter(format->second, quantize_nf4(format->second, base), base);
  at::Tensor values = module != modules_.end() ? adapter_->update_of(*module->second).add_(base) : base;
  if (rounding != nullptr) rounding->add(values, base);
  return values;
}

}  // namespace prefopt
