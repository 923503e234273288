#pragma once

#include "data/batch/sampler.h"
#include "run/plan/memory_plan.h"

namespace prefopt {

/// The seconds that the parts of a run take on one rank of this machine.
struct Duration {
  double reference = 0;
  double steps = 0;
  double evaluations = 0;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE_ONLY_SERIALIZE(Duration, reference, steps, evaluations)
};

/// Times a few micro-batches of the rows on a miniature of the model, and scales the result by the FLOPs. The
/// miniature has random weights, the model's widths, and the same share of its layers and of its vocabulary.
Duration estimate_duration(const Config& config, Inputs& inputs, const MemoryPlan& plan,
                           const Collator& collator, EpochSampler& sampler, int64_t steps);

}  // namespace prefopt
