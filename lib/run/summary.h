#pragma once

#include "report/summary.h"
#include "run/folder/run_folder.h"
#include "run/run_settings.h"
#include "train/trainer.h"

namespace prefopt {

/// The part of a run's summary that its inputs, its trainer and its state tell, before Disclosure.
Summary make_summary(const Inputs& inputs, const RunSettings& settings, const Trainer& trainer,
                     const LoadedModel& policy, const RunState& state, const fs::path& result);

/// A collective. Writes the model's card, the report, and last `summary.json`, whose presence marks the run
/// as finished. Returns the summary as it was written.
Summary finish_run(const RunFolder& folder, Group& group, const Summary& whole);

/// Writes the report from what is `known` of the summary, if the run has the folder. Never throws.
void report_so_far(const RunFolder& folder, const Summary& known);

/// A summary's results, for people.
std::string describe_summary(const Summary& summary);

}  // namespace prefopt
