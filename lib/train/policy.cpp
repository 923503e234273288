#include "train/policy.h"

#include "optim/optimizer.h"

namespace prefopt {

Policy::Policy(const Config& config, const Inputs& inputs, const InputWeights& files,
               const ops::Backend& backend, Sharing sharing, bool will_restore)
    : base(inputs.model.spec.layout(), backend.options,
           inputs.adapter ? Parameters::Use::frozen : Parameters::Use::trained,
           inputs.adapter ? Sharing() : sharing) {
  const ModelSpec& spec = inputs.model.spec;
  const bool needs_base = inputs.adapter || !will_restore;
  if (needs_base && files.model) {
    files.model->read_all(base);
  } else if (needs_base) {
    base.randomize(spec.initializer_range, config.training.seed, 1 - spec.norm_offset);
  }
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

int64_t Policy::state_bytes(const TrainingConfig& training, const Inputs& inputs, at::ScalarType arithmetic,
                            Sharing sharing) {
  const int64_t own = inputs.model.spec.layout().size();
  const auto trained = [&](int64_t size) {
    return Optimizer::state_bytes(training, arithmetic, {size, sharing});
  };
  if (!inputs.adapter) return trained(own);
  return own * static_cast<int64_t>(c10::elementSize(arithmetic)) + trained(inputs.adapter->layout().size());
}

}  // namespace prefopt
