// The prompts and judges that `compare` and `eval` share.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "judge/judge_list.h"
#include "saved/saved_model.h"

namespace prefopt {

/// Removes duplicate prompts, ignoring spaces and case. A duplicate would narrow the intervals falsely.
std::vector<PromptRow> distinct_prompts(std::vector<PromptRow> prompts);

/// Removes the prompts that any of these models was trained on.
void leave_out_trained(std::vector<PromptRow>& prompts, std::span<const std::string> models);

/// Whether a model is in the folder of a run that had `online.tools`.
bool was_trained_with_tools(const SavedModel& saved);

/// Parses `--judge`, which takes what `online.judge` takes. Returns no judges if it is absent.
std::vector<JudgeConfig> parse_judges(const std::optional<std::string>& flag);

/// Opens the judges of `--judge`, and tries them.
JudgeList prepare_judges(std::span<const JudgeConfig> judges, const TrainingConfig& hardware, JudgeUse use,
                         std::span<const PromptRow> prompts);

/// A pointer to each prompt.
std::vector<const PromptRow*> pointers_to(std::span<const PromptRow> prompts);

}  // namespace prefopt
