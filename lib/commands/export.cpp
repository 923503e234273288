#include "commands/export.h"

#include <ATen/ops/zeros.h>

#include "base/progress.h"
#include "base/versioned_json.h"
#include "commands/saved_model.h"
#include "ops/dequantize.h"
#include "privacy/ledger.h"
#include "report/model_card.h"
#include "text/tokenizer.h"
#include "weights/rounding.h"

namespace prefopt {
namespace {

/// The files that are exported with the weights: the tokenizer, the lineage, a private run's ledger, and a
/// model card that prefopt wrote.
struct ExportFiles {
  ExportFiles(const SavedModel& saved, bool merges) {
    const ModelSource& source = saved.own_source();
    if (merges) runs.add(lineage_if_readable(saved.model.source), saved.model.source.name());
    runs.add(lineage_if_readable(source));
    if (has_tokenizer(saved.tokenizer_source())) {
      const Tokenizer tokenizer(saved.tokenizer_source());
      files = tokenizer.files();
      // A model that prefopt did not train keeps the stop tokens and the tokenizer's class that its makers
      // gave it.
      if (merges ? saved.has_own_tokenizer() : !runs.runs().empty()) {
        endings = tokenizer.answer_endings();
      } else if (const auto config = saved.tokenizer_source().find("tokenizer_config.json")) {
        files["tokenizer_config.json"] = dump_json(read_json_object(*config), 2) + "\n";
      }
    }
    files = with_ledger(std::move(files), source.folder());
    if (const auto card = read_own_card(source.folder()))
      files[kModelCard] = merges ? card_after_merge(*card) : *card;

    Notes notes{saved.adapter && !merges ? saved.adapter->base : BaseIdentity(), runs};
    if (files.contains(kLedger)) update_ledger(source, notes);
    if (!runs.runs().empty() || (saved.adapter && !merges)) files[kNotes] = notes.text();
  }

  /// Adds to the ledger and the model card any earlier runs that the ledger's own run did not know of.
  void update_ledger(const ModelSource& source, Notes& notes) {
    const fs::path path = source.folder() / kLedger;
    Json stored;
    try {
      stored = read_ledger(source);
    } catch (const InputError&) {
      return;  // The lineage has warned of the damage, and the file is copied as it is.
    }
    const Lineage earlier = runs.earlier();
    const Json ledger = in_json_file(path, [&] { return with_earlier_runs(stored, path, earlier); });
    notes.needs_ledger = ledger.contains("id");
    if (notes.needs_ledger) notes.runs = earlier;
    if (ledger == stored) return;
    files[kLedger] = dump_checksummed_json(ledger);
    if (files.contains(kModelCard)) files[kModelCard] = card_with_privacy(files[kModelCard], ledger);
  }

  /// Warns the user, and adds the warning to the model card, whose results are from before the export.
  void warn_with_card(const std::string& message) {
    warn(message);
    if (files.contains(kModelCard)) files[kModelCard] = card_with_warning(files[kModelCard], message);
  }

  SmallFiles files;
  Tokens endings;
  Lineage runs;
};

/// Merges an adapter into a model, a tensor at a time.
class Merger {
 public:
  /// The parameters of `quantized` are first rounded to NF4, as training had them.
  Merger(const Adapter& adapter, const StoredWeights& model, QuantizedFormats quantized)
      : adapter_(adapter),
        model_(model),
        modules_(adapter.spec.modules_by_weight()),
        quantized_(std::move(quantized)) {}

  /// A model's tensor plus the adapter's update, in float32. Undefined if it stays as it is.
  at::Tensor merge(const Parameter& parameter, Rounding* rounding = nullptr) const {
    if (const AdapterSpec::Copy* copy = adapter_.spec.copy_of(parameter.name)) {
      at::Tensor values = adapter_.parameters.weight(copy->parameter()).value;
      if (rounding != nullptr && copy->base != kRewardHead)
        rounding->add(values, model_({copy->base, copy->shape, parameter.kind}));
      return values;
    }
    const auto module = modules_.find(parameter.name);
    const auto format = quantized_.find(parameter.name);
    if (module == modules_.end() && format == quantized_.end()) return {};
    at::Tensor base = model_(parameter);
    if (format != quantized_.end()) {
      const auto matrices = matrices_in(format->second, parameter.shape, quantize_nf4(format->second, base));
      base = ops::decode_weight(ops::Kernels::cpu,
                                std::vector<ops::WeightPart>(matrices.begin(), matrices.end()), base)
                 .view(parameter.shape);
    }
    at::Tensor values = module != modules_.end() ? adapter_.update_of(*module->second).add_(base) : base;
    if (rounding != nullptr) rounding->add(values, base);
    return values;
  }

 private:
  const Adapter& adapter_;
  const StoredWeights& model_;
  std::map<std::string, const AdapterSpec::Module*> modules_;
  QuantizedFormats quantized_;
};

/// Exports a whole model. Like the other two exports, it returns the type that it wrote.
StoredType export_model(const SavedModel& saved, const std::optional<StoredType>& stated,
                        const fs::path& out) {
  const ModelFolder& model = saved.model;
  const SavedWeights checked(saved);
  const StoredWeights& weights = checked.model;
  const StoredType type = stated.value_or(weights.type());
  ExportFiles companions(saved, false);
  if (type.scalar != at::kFloat && type.scalar != weights.held_type().scalar &&
      !companions.runs.runs().empty()) {
    companions.warn_with_card(
        fmt::format("these weights were rounded from {} to {}, which can undo much of a short training; "
                    "`prefopt eval --model` measures what is left",
                    weights.held_type().in_option, type.in_option));
  }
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
  write_folder(partial_path(out), out, adapter_files(spec, saved.model, companions.files), layout,
               std::cref(factors), Weights::adapter, type);
  return type;
}

StoredType export_merged(const SavedModel& saved, const AdapterSpec& spec, bool into_original,
                         const std::optional<StoredType>& stated, const fs::path& out) {
  const bool was_nf4 = saved.model.spec.quantization == Quantization::to_nf4;
  if (into_original && !was_nf4)
    throw InputError(
        "--into-original has no effect, since the adapter's run did not quantise its base; remove it");
  const SavedWeights weights(saved);
  const Adapter adapter(spec, at::kFloat);
  if (weights.factors) weights.factors->read_all(adapter.parameters);
  // A copy of the embedding or of the head is no longer the other's equal.
  ModelFolder result = saved.model;
  const bool unties = result.spec.tied && !result.spec.head.gives_reward() && !spec.copies.empty();
  if (unties) result.config["tie_word_embeddings"] = false;
  if (unties) text_config(result.config)["tie_word_embeddings"] = false;
  const Merger merger(adapter, weights.model,
                      was_nf4 && !into_original ? saved.model.spec.formats : QuantizedFormats());
  const Layout layout = parse_model_spec(result.config).layout();
  ExportFiles companions(saved, true);
  if (into_original)
    companions.warn_with_card(
        "the adapter was trained on its base in NF4, and is merged into the original weights; this is not "
        "the model that was evaluated");
  if (was_nf4 && !into_original) notice("merging into the base as training had it, decoded from NF4");
  StoredType type = stated.value_or(weights.model.type());
  Rounding rounding(type);
  if (type.scalar != at::kFloat) {
    const Waiting waiting("measuring what rounding would do to the weights");
    for (const Parameter& parameter : layout.parameters()) merger.merge(parameter, &rounding);
  }
  weights.check_base();
  if (rounding.is_large() && stated) {
    companions.warn_with_card(rounding.describe() + " in the merged model; --dtype fp32 keeps it whole");
  } else if (rounding.is_large()) {
    notice("merging in fp32, since " + rounding.describe());
    type = kFloat32;
  }
  const auto values = [&](const Parameter& parameter) {
    at::Tensor updated = merger.merge(parameter);
    if (updated.defined()) return updated;
    return weights.model(unties && parameter.name == kHead ? *layout.find(layout.naming().embedding)
                                                           : parameter);
  };
  write_folder(partial_path(out), out, model_files(result, companions.files, type, companions.endings),
               layout, values, Weights::model, type, weights.model.inheritance(layout));
  return type;
}

}  // namespace

std::string export_folder(const ExportRequest& request) {
  const fs::path out = claim_new_folder(request.out);
  const SavedModel saved(request.source, request.base);
  const std::optional<StoredType> stated = StoredType::named(request.dtype);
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
    return done("the merged model",
                export_merged(saved, *saved.adapter_spec, request.into_original, stated, out));
  return done("the adapter", export_adapter(saved, *saved.adapter_spec, stated, out)) +
         "--merge makes a plain model of it\n";
}

}  // namespace prefopt
