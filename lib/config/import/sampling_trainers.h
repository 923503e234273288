#pragma once

#include <string_view>

#include "config/import/translation.h"

// The keys of TRL's trainers that sample, which Axolotl passes on too.
namespace prefopt::foreign {

/// Shell patterns of those trainers' keys that concern only their sampler and their logs.
inline constexpr std::string_view kIncidentalSampling =
    "*vllm* *log_completions* *num_completions_to_print *use_liger_loss log_unique_prompts "
    "*continuous_batching* use_transformers_paged cache_implementation ds3_gather_for_generation "
    "trl.use_data_producer trl.reward_num_workers trl.skip_zero_advantage_batches";

/// How a trainer spells GRPO's keys, and its defaults. As it is, it describes TRL 1.20.
struct GrpoDialect {
  std::string_view prefix{};                                    ///< the start of each of TRL's own keys
  std::string_view per_device = "per_device_train_batch_size";  ///< the key of a device's answers
  double answers_of_device = 8;
  std::string_view max_tokens = "512";
  bool weighs_kl = true;  ///< whether the KL term is multiplied by the importance ratio
};

/// Imports GRPO's settings and its batch size.
void import_grpo(Translation& translation, const GrpoDialect& dialect = {});

/// Imports the settings of TRL's DistillationTrainer.
void import_distillation(Translation& translation);

}  // namespace prefopt::foreign
