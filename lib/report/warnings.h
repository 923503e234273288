#pragma once

#include "report/run_record.h"

namespace prefopt {

/// The known ways in which preference tuning goes wrong that this run shows, each with what to do about it,
/// and then the warnings of its log.
std::vector<std::string> find_warnings(const RunRecord& run);

}  // namespace prefopt
