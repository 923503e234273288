#pragma once

#include "report/summary.h"
#include "run/folder/run_folder.h"
#include "run/run_settings.h"
#include "train/trainer.h"

namespace prefopt {

/// Builds a summary from a run's inputs, trainer and state. Disclosure has not been applied to it.
Summary make_summary(const Inputs& inputs, const RunSettings& settings, const Trainer& trainer,
                     const LoadedModel& policy, const RunState& state, const fs::path& result);

/// Writes the model card, the report, and last `summary.json`, which marks the run as finished. Returns the
/// summary as it was written. It is a collective.
Summary finish_run(const RunFolder& folder, Group& group, const Inputs& inputs, const Summary& whole);

/// Writes the report from a partial summary, if this rank owns the folder. Never throws.
void report_so_far(const RunFolder& folder, const Summary& known);

/// Formats a summary's results for the terminal.
std::string describe_summary(const Summary& summary);

}  // namespace prefopt
