#pragma once

#include "report/run_record.h"

namespace prefopt {

/// Warnings of the known failure modes of preference tuning that the run shows, each with what to do about
/// it, followed by the warnings of its log.
std::vector<std::string> find_warnings(const RunRecord& run);

}  // namespace prefopt
