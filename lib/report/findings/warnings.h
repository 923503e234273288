#pragma once

#include "report/findings/run_record.h"

namespace prefopt {

/// Whether the run's log-probs or answers show that its model has lost its fluency.
bool has_collapsed(const RunRecord& run);

/// Whether the held-out loss is clearly above its lowest.
bool has_rising_loss(const RunRecord& run);

/// Warns of each known failure mode that the run shows, with advice. The run's logged warnings follow.
std::vector<std::string> find_warnings(const RunRecord& run);

}  // namespace prefopt
