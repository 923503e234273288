#include "commands/export.h"

#include <cmath>

#include "base/progress.h"
#include "commands/saved_model.h"
#include "report/model_card.h"
#include "text/tokenizer.h"

namespace prefopt {
namespace {

/// What goes along with the weights: the tokenizer, a private run's ledger, and a card that prefopt wrote.
SmallFiles companions(const SavedModel& saved, bool merges) {
  const ModelSource& source = saved.tokenizer_source();
  const fs::path& folder = saved.own_source().folder();
  SmallFiles files = with_ledger(has_tokenizer(source) ? Tokenizer(source).files() : SmallFiles(), folder);
  if (const auto card = read_own_card(folder)) files[kModelCard] = merges ? card_after_merge(*card) : *card;
  return files;
}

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
  const SavedModel saved(request.source, request.base);
  const ModelFolder& model = saved.model;
  const auto type_for = [&](const auto& files) {
    return StoredType::named(request.dtype).value_or(files.type());
  };
  const auto done = [&](const char* what, const StoredType& type) {
    return fmt::format("wrote {} in {} to {}\n", what, type.in_option, request.out);
  };

  if (!saved.adapter || !saved.adapter_spec) {
    if (request.merge || request.base)
      throw InputError("{} is a whole model, so --merge and --base have no effect; remove them",
                       saved.source);
    const StoredWeights files(model.source, model.spec.layout(), Weights::model);
    const StoredType type = type_for(files);
    write_folder(partial, out, model_files(model, companions(saved, false), type), model.spec.layout(),
                 std::cref(files), Weights::model, type);
    return done("the model", type);
  }

  const AdapterSpec& spec = *saved.adapter_spec;
  if (!request.merge) {
    const StoredWeights factors(saved.adapter->source, spec.layout(), Weights::adapter);
    write_folder(partial, out,
                 adapter_files(spec, model, saved.adapter->base_fingerprint, companions(saved, false)),
                 spec.layout(), std::cref(factors), Weights::adapter, type_for(factors));
    return done("the adapter", type_for(factors)) + "--merge makes a plain model of it\n";
  }

  const SavedWeights weights(saved);
  const Adapter adapter(spec, at::kFloat);
  if (weights.factors) weights.factors->read_all(adapter.parameters);
  const StoredType type = type_for(weights.model);
  const auto eos = saved.has_own_tokenizer() ? Tokenizer(saved.tokenizer_source()).eos() : std::nullopt;
  Merger merge(adapter, type.scalar);
  write_folder(
      partial, out, model_files(model, companions(saved, true), type, eos), model.spec.layout(),
      [&](const Parameter& parameter) { return merge(parameter, weights.model(parameter)); }, Weights::model,
      type);
  if (merge.rounding() > 0.25) {
    warn(fmt::format(
        "rounding to {} adds an error of {:.0f}% of the adapter's update; --dtype fp32 keeps it whole",
        type.in_option, 100 * merge.rounding()));
  }
  return done("the merged model", type);
}

}  // namespace prefopt
