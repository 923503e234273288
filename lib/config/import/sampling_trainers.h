#pragma once

#include <string_view>

#include "config/import/translation.h"

// The keys of TRL's trainers that sample, which Axolotl passes on too.
namespace prefopt::foreign {

/// Shell patterns of those trainers' keys that concern only their sampler and their logs.
inline constexpr std::string_view kIncidentalSampling =
    "*vllm* *log_completions* *num_completions_to_print *use_liger_loss";

/// Imports GRPO's settings and its batch size. `prefix` starts each of TRL's own keys, and `per_device` is
/// the key of a device's answers.
void import_grpo(Translation& translation, std::string_view prefix, std::string_view per_device,
                 double their_default);

/// Imports the settings of TRL's DistillationTrainer.
void import_distillation(Translation& translation);

}  // namespace prefopt::foreign
