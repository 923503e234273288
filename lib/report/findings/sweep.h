#pragma once

#include "report/findings/run_record.h"

namespace prefopt {

/// Names the best run in a few sentences, by a held-out metric that compares across the runs' settings.
std::string describe_best_run(std::span<const RunRecord> runs);

}  // namespace prefopt
