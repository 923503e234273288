#pragma once

#include "config/config.h"
#include "config/options/value_types.h"

namespace prefopt {

/// The environment variable that holds a chat endpoint's key.
inline constexpr const char* kJudgeKeyVariable = "PREFOPT_JUDGE_KEY";

/// The type of `online.judge` and of `compare --judge`.
ValueType<JudgeConfig> judge_type();

}  // namespace prefopt
