#pragma once

#include "report/findings/run_record.h"

// The charts of a report, as HTML. Each is empty if the runs have nothing to draw.
namespace prefopt {

std::string step_plots_html(std::span<const RunRecord> runs);
std::string round_plots_html(std::span<const RunRecord> runs);

/// A legend entry: a sample of the run's line, and then its name.
std::string name_html(std::span<const RunRecord> runs, size_t index);

}  // namespace prefopt
