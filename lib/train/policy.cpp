#include "train/policy.h"

#include "optim/optimizer.h"

namespace prefopt {

Policy::Policy(const Config& config, const Inputs& inputs, const InputWeights& files,
               const ops::Backend& backend)
    : base(inputs.model.spec.layout(), backend.options,
           inputs.adapter ? Parameters::Use::frozen : Parameters::Use::trained) {
  const ModelSpec& spec = inputs.model.spec;
  if (files.model) {
    files.model->read_all(base);
  } else {
    base.randomize(spec.initializer_range, config.training.seed, 1 - spec.norm_offset);
  }
  if (inputs.adapter) {
    adapter.emplace(*inputs.adapter, backend.options);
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

int64_t Policy::state_bytes(const TrainingConfig& training, const Inputs& inputs, at::ScalarType arithmetic) {
  const int64_t own = inputs.model.spec.layout().size();
  const int64_t each_trained = Optimizer::bytes_per_parameter(training, arithmetic);
  if (!inputs.adapter) return own * each_trained;
  return own * static_cast<int64_t>(c10::elementSize(arithmetic)) +
         inputs.adapter->layout().size() * each_trained;
}

}  // namespace prefopt
