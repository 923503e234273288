#pragma once

#include "report/findings/run_record.h"

namespace prefopt {

/// A few sentences that name the best of several runs, by a held-out measure that compares across their
/// settings.
std::string describe_best_run(std::span<const RunRecord> runs);

}  // namespace prefopt
