#pragma once

#include "commands/export/export.h"
#include "model/weights/rounding.h"
#include "saved/saved_model.h"

namespace prefopt {

/// Opens an export's source, with what `--quantization` says of an adapter's base.
SavedModel open_for_export(const ExportRequest& request);

/// Refuses `--into-original` where it has no effect, and says which base an adapter of a QLoRA run is added
/// to. Returns a warning for the model card, or nothing.
std::optional<std::string> check_merge_target(const SavedModel& saved, bool into_original);

/// A model with its adapter added, if it has one, a tensor at a time.
class MergedModel {
 public:
  /// A base that training quantised is rounded to NF4 again, unless `into_original` is set.
  MergedModel(const SavedModel& saved, bool into_original);

  /// The config and the spec of the plain model.
  static ModelFolder folder_of(const SavedModel& saved);

  /// Reads one parameter of that model, in float32.
  at::Tensor operator()(const Parameter& parameter) const;
  /// Measures how much of the adapter's update a narrow type would round away. Refuses a changed base.
  [[nodiscard]] Rounding check(const StoredType& type) const;
  /// Whether the base's files hold experts in MXFP4, and the adapter changes none of them.
  [[nodiscard]] bool keeps_mxfp4() const {
    return base().holds_mxfp4() && !(adapter_ && adapter_->spec.adapts_experts());
  }
  [[nodiscard]] const StoredWeights& base() const { return weights_.model; }

 private:
  /// Returns a base tensor plus the adapter's update, or an undefined tensor if nothing changes it.
  at::Tensor merge(const Parameter& parameter, Rounding* rounding = nullptr) const;

  SavedWeights weights_;
  Layout layout_;
  std::optional<Adapter> adapter_;
  std::map<std::string, const AdapterSpec::Module*> modules_;
  QuantizedFormats quantized_;
};

}  // namespace prefopt
