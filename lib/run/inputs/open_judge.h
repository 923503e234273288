#pragma once

#include "judge/judge_list.h"

namespace prefopt {

/// Opens the judges that a config names. A reward model runs on the device of `hardware`, and stays in memory
/// once it has scored. No weights are fetched and no program is started before JudgeList::prepare().
JudgeList open_judges(std::span<const JudgeConfig> configs, const TrainingConfig& hardware, JudgeUse use);

}  // namespace prefopt
