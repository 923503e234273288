#pragma once

#include "report/findings/run_record.h"

namespace prefopt {

/// Whether the run's log-probs or answers show that its model has lost its fluency.
bool has_collapsed(const RunRecord& run);

/// Warnings of the known failure modes of preference tuning that the run shows, each with what to do about
/// it, followed by the warnings of its log.
std::vector<std::string> find_warnings(const RunRecord& run);

}  // namespace prefopt
