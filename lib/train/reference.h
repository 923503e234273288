#pragma once

#include "data/sampler.h"
#include "infer/scoring.h"
#include "train/run_plan.h"
#include "train/run_state.h"
#include "weights/weight_files.h"

namespace prefopt {

/// Scores only what the steps after `state`, up to `last_step`, will use. Adds the time to `state`.
void score_run(Scorer scorer, StepSampler& sampler, int64_t last_step, RunState& state);

/// A digest of all that decides the bits of a reference's scores: its `weights`, as their digests, this
/// binary, the processor, and how the work is cut. `adapter` may be null. It is a collective, and adds its
/// time to `state`. Empty where nothing is to be cached.
std::string identify_reference(const Config& config, const RunPlan& plan, const ModelFolder& model,
                               const Json& weights, const Adapter* adapter, Group& group, RunState& state);

}  // namespace prefopt
