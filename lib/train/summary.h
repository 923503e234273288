#pragma once

#include "train/loop.h"
#include "train/policy.h"
#include "train/run_plan.h"

namespace prefopt {

/// `measured` holds the figures of this process that `state` does not. A private run leaves out both.
Json make_summary(const Inputs& inputs, const RunPlan& plan, const Trainer& trainer, const Policy& policy,
                  const RunState& state, const fs::path& result, const StoredType& saved_type,
                  const Json& measured);

/// A summary's results, for people.
std::string describe_summary(const Json& summary);

}  // namespace prefopt
