// The findings on a run of GRPO or RLOO.

#pragma once

#include <string>
#include <vector>

#include "report/findings/run_record.h"

namespace prefopt {

/// Warns of episodes that teach little, and of a held-out reward that has not clearly risen.
std::vector<std::string> find_reward_warnings(const RunRecord& run);

}  // namespace prefopt
