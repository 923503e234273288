#pragma once

#include "run/run_folder.h"
#include "run/run_settings.h"
#include "train/trainer.h"

namespace prefopt {

/// A run's summary, before Disclosure. `measured` holds the figures of this process that `state` does not.
Json make_summary(const Inputs& inputs, const RunSettings& settings, const Trainer& trainer,
                  const LoadedModel& policy, const RunState& state, const fs::path& result,
                  const StoredType& saved_type, const Json& measured);

/// A collective. Writes the model's card, the report, and last `summary.json`, whose presence marks the run
/// as finished. Returns the summary as it was written.
Json finish_run(const RunFolder& folder, Group& group, Json summary);
/// Writes the report from what is `known` of the summary, if the run has the folder. Never throws.
void report_so_far(const RunFolder& folder, const Json& known);

/// A summary's results, for people.
std::string describe_summary(const Json& summary);

}  // namespace prefopt
