#pragma once

#include <span>
#include <string>
#include <vector>

#include "config/config.h"
#include "config/options/value_types.h"

namespace prefopt {

/// The environment variable that holds a chat endpoint's key.
inline constexpr const char* kJudgeKeyVariable = "PREFOPT_JUDGE_KEY";

/// The type of `online.judge` and of `--judge`: one judge, a list of them, or null for none.
ValueType<std::vector<JudgeConfig>> judges_type();

/// The type of `online.tools` and of `--tools`.
ValueType<ToolsConfig> tools_type();

/// The name of each judge in the metrics: its own, or else its kind, with a number if that is taken.
std::vector<std::string> judge_names(std::span<const JudgeConfig> judges);

}  // namespace prefopt
