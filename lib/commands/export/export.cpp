#include "commands/export/export.h"

#include <ATen/ops/zeros.h>

#include "base/console/progress.h"
#include "commands/export/export_files.h"
#include "commands/export/merged_model.h"
#include "saved/base_location.h"

namespace prefopt {
namespace {

/// Exports a whole model. Like the other two exports, it returns the type that it wrote.
StoredType export_model(const SavedModel& saved, const std::optional<StoredType>& stated,
                        const fs::path& out) {
  const ModelFolder& model = saved.model;
  const SavedWeights checked(saved);
  const StoredWeights& weights = checked.model;
  const StoredType type = stated.value_or(weights.type());
  ExportFiles companions(saved, false);
  companions.warn_of_rounding(weights.held_type(), type);
  companions.state_serving(model.spec, type);
  const Layout layout = model.spec.layout();
  write_folder(partial_path(out), out, model_files(model, companions.files, type, companions.endings), layout,
               std::cref(weights), Weights::model, type, weights.inheritance(layout));
  return type;
}

StoredType export_adapter(const SavedModel& saved, const AdapterSpec& spec,
                          const std::optional<StoredType>& stated, const fs::path& out) {
  const StoredWeights factors(saved.own_source(), spec.layout(), Weights::adapter);
  const StoredType type = stated.value_or(factors.type());
  const Layout layout = spec.layout();
  ExportFiles companions(saved, false);
  Rounding rounding(type);
  for (const Parameter& parameter : layout.parameters()) {
    // An adapter's update is in its up factors, which start at zero.
    if (parameter.name.ends_with(kUpFactor)) rounding.add(factors(parameter), at::zeros(parameter.shape));
  }
  if (rounding.is_large()) companions.warn_with_card(rounding.describe() + "; --dtype fp32 keeps it whole");
  if (saved.adapter) remember_base(saved.model.source, saved.adapter->base.digest);
  write_folder(partial_path(out), out, adapter_files(spec, saved.model, companions.files), layout,
               std::cref(factors), Weights::adapter, type);
  return type;
}

StoredType export_merged(const SavedModel& saved, bool into_original, const std::optional<StoredType>& stated,
                         const fs::path& out) {
  const auto warning = check_merge_target(saved, into_original);
  const MergedModel merged(saved, into_original);
  ExportFiles companions(saved, true);
  if (warning) companions.warn_with_card(*warning);
  StoredType type = stated.value_or(merged.base().type());
  const Rounding rounding = merged.check(type);
  if (rounding.is_large() && stated) {
    companions.warn_with_card(rounding.describe() + " in the merged model; --dtype fp32 keeps it whole");
  } else if (rounding.is_large()) {
    notice("merging in fp32, since " + rounding.describe());
    type = kFloat32;
    companions.mark_as_needing_fp32();
  }
  const ModelFolder result = MergedModel::folder_of(saved);

  const Layout layout = result.spec.layout();
  const bool keeps_mxfp4 = merged.keeps_mxfp4();
  companions.state_serving(result.spec, type, keeps_mxfp4);
  const SmallFiles files = model_files(result, companions.files, type, companions.endings, keeps_mxfp4);
  write_folder(partial_path(out), out, files, layout, std::cref(merged), Weights::model, type,
               merged.base().inheritance(layout, keeps_mxfp4));
  return type;
}

}  // namespace

std::string export_folder(const ExportRequest& request) {
  if (fs::path(request.out).extension() == ".gguf")
    throw InputError("{} is named as a GGUF file; add its type, as in --gguf q8_0, or name a folder",
                     request.out);
  const fs::path out = claim_new_folder(request.out);
  if (request.into_original && !request.merge) throw InputError("--into-original requires --merge or --gguf");
  const SavedModel saved = open_for_export(request);
  const std::optional<StoredType> stated = StoredType::stated(request.dtype);
  const auto done = [&](const char* what, const StoredType& type) {
    return fmt::format("wrote {} in {} to {}\n", what, type.in_option, request.out);
  };
  if (!saved.adapter_spec) {
    if (request.merge || request.base)
      throw InputError("{} is a whole model, so --merge and --base have no effect; remove them",
                       saved.source);
    return done("the model", export_model(saved, stated, out));
  }
  if (request.merge)
    return done("the merged model", export_merged(saved, request.into_original, stated, out));
  return done("the adapter", export_adapter(saved, *saved.adapter_spec, stated, out)) +
         "--merge makes a plain model of it\n";
}

}  // namespace prefopt
