#include "train/policy.h"

namespace prefopt {

Policy::Policy(const Config& config, const Inputs& inputs, const InputWeights& files,
               const ops::Backend& backend, Sharing sharing, bool will_restore)
    : base(inputs.model.spec.layout(), backend.options,
           inputs.adapter ? Parameters::Use::frozen : Parameters::Use::trained,
           inputs.adapter ? Sharing() : sharing) {
  const ModelSpec& spec = inputs.model.spec;
  if (inputs.adapter || !will_restore) files.read_model(config, spec, base);
  if (inputs.adapter) {
    adapter.emplace(*inputs.adapter, backend.options, sharing);
    if (files.adapter) {
      files.adapter->read_all(adapter->parameters);
    } else {
      adapter->randomize(config.training.seed);
    }
  } else {
    saved_type = files.model ? files.model->type() : StoredType::named(spec.dtype).value_or(kFloat32);
  }
  saved_type = StoredType::named(config.output.dtype).value_or(saved_type);
}

}  // namespace prefopt
