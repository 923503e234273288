#pragma once

#include <optional>

#include "run/inputs/inputs.h"
#include "saved/loader.h"

namespace prefopt {

/// The reference of GRPO or RLOO, which stays in memory to score each step's samples. Under LoRA it shares
/// the policy's frozen base, unless `model.reference` names another model.
class HeldReference {
 public:
  HeldReference(const Inputs& inputs, const InputWeights& files, const LoadedModel& policy,
                const Placement& placement, const MemoryOptions& memory)
      : decoder_(load(inputs, files, policy, placement, memory)) {}

  [[nodiscard]] const Decoder& decoder() const { return decoder_; }

 private:
  Decoder load(const Inputs& inputs, const InputWeights& files, const LoadedModel& policy,
               const Placement& placement, const MemoryOptions& memory) {
    const std::optional<ModelRecipe> other = files.other_reference(inputs);
    if (other || !policy.adapter)
      return own_.emplace(load_model(other.value_or(files.starting_model(inputs)), placement))
          .decoder(memory);
    // A new adapter changes nothing, so only one that the run started from is needed.
    if (files.adapter)
      files.adapter->read_all(adapter_.emplace(policy.adapter->spec, policy.backend.options).parameters);
    return {policy.spec, policy.base, policy.backend, memory, adapter_ ? &*adapter_ : nullptr};
  }

  std::optional<LoadedModel> own_;
  std::optional<Adapter> adapter_;
  Decoder decoder_;
};

}  // namespace prefopt
