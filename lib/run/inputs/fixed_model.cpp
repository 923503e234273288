#include "run/inputs/fixed_model.h"

namespace prefopt {

Decoder load_fixed_model(const Inputs& inputs, const InputWeights& files, const LoadedModel* policy,
                         const Placement& placement, const MemoryOptions& memory) {
  const std::optional<ModelRecipe> other = files.other_reference(inputs);
  if (other || policy == nullptr || !policy->adapter)
    return load_model(other.value_or(files.starting_model(inputs)), placement).decoder(memory);
  // A new adapter changes nothing, so only one that the run started from is needed.
  std::optional<Adapter> adapter;
  if (files.adapter)
    files.adapter->read_all(adapter.emplace(policy->adapter->spec, policy->backend.options).parameters);
  return {policy->spec, policy->base, policy->backend, memory, adapter ? &*adapter : nullptr};
}

}  // namespace prefopt
