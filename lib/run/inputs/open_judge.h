#pragma once

#include "judge/judge.h"

namespace prefopt {

/// Opens the judge that a config names. A reward model runs on the device of `hardware`, and is in memory
/// only while it scores. No weights are fetched before Judge::prepare().
std::unique_ptr<Judge> open_judge(const JudgeConfig& config, const TrainingConfig& hardware);

}  // namespace prefopt
