#pragma once

#include "config/import/translation.h"

// The keys of transformers' TrainingArguments, which TRL, LLaMA-Factory and in part Axolotl pass on.
namespace prefopt::foreign {

/// The TrainingArguments that carry over unchanged.
inline constexpr auto kPlainArguments = std::to_array<Rule>({
    {"adam_beta1", "training.adam_beta1"},
    {"adam_beta2", "training.adam_beta2"},
    {"adam_epsilon", "training.adam_epsilon"},
    {"weight_decay", "training.weight_decay"},
    {"max_grad_norm", "training.max_grad_norm"},
    {"seed", "training.seed", "", "the same seed gives another order of the rows"},
    {"activation_checkpointing gradient_checkpointing", "training.gradient_checkpointing"},
    {"torch_compile", "training.compile_model"},
    {"output_dir", "output.dir"},
    {"logging_steps", "output.log_steps", "",
     "a line has its own step's values, not their mean since the last line"},
    {"save_steps", "output.save_steps"},
    {"save_total_limit", "output.keep_checkpoints"},
});

/// Shell patterns of the TrainingArguments that do not affect the result.
inline constexpr std::string_view kIncidentalArguments =
    "report_to run_name project trackio_* log_* logging_* disable_tqdm push_to_hub hub_* do_train do_eval "
    "save_strategy save_only_model overwrite_output_dir per_device_eval_batch_size eval_on_start "
    "eval_accumulation_steps dataloader_num_workers dataloader_pin_memory remove_unused_columns ddp_* fsdp* "
    "deepspeed tf32 use_liger_kernel *_checkpointing_kwargs accelerator_config attn_implementation "
    "trust_remote_code preprocessing_num_workers";

/// Lists `resume_from_checkpoint` as not carried over.
void lose_checkpoint(Translation& translation);
/// Lists the warm-up as not carried over, for a constant schedule.
void ignore_warmup(Translation& translation);
/// Imports the length of the run, the schedule and the optimizer.
void import_schedule(Translation& translation);
void import_optimizer(Translation& translation, std::string_view names);
void import_precision(Translation& translation, bool bf16_by_default);
/// Imports `eval_steps`, and returns the value of `eval_strategy`: "no", "false", "steps" or "epoch".
std::string import_evaluation(Translation& translation);
/// Imports `load_best_model_at_end` and its metric.
void import_best_model(Translation& translation);
/// Imports offloading from open-instruct's flags, or from the same places as the ZeRO stage.
void import_offload(Translation& translation);
/// Imports the ZeRO stage from FSDP's keys, or from the file name of a DeepSpeed or Accelerate config.
void import_sharding(Translation& translation);

}  // namespace prefopt::foreign
