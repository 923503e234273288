// The DPO scripts of Ai2's open-instruct. Its defaults changed along with its flags' names, so the older
// names bring the older defaults.
#include "config/import/common.h"
#include "config/import/training_arguments.h"

namespace prefopt::foreign {
namespace {

constexpr auto kOpenInstructCopied = std::to_array<Rule>({
    {"model_name_or_path", "model.path"},
    {"model_revision", "model.revision"},
    {"tokenizer_name_or_path tokenizer_name", "model.tokenizer"},
    {"max_seq_length", "data.max_length"},
    {"max_train_samples", "data.max_rows", "", "prefopt takes the first rows, not a random sample"},
    {"label_smoothing dpo_label_smoothing", "objective.label_smoothing"},
    {"max_train_steps", "training.max_steps"},
    {"learning_rate", "training.learning_rate", "2e-5"},
    {"weight_decay", "training.weight_decay"},
    {"seed", "training.seed", "", "the same seed gives another order of the rows"},
    {"gradient_checkpointing", "training.gradient_checkpointing"},
    {"compile_model", "training.compile_model", "",
     "prefopt replays CUDA graphs of its own kernels, and generates no code"},
    {"output_dir", "output.dir"},
    {"logging_steps", "output.log_steps"},
    {"checkpointing_steps", "output.save_steps"},
    {"keep_last_n_checkpoints", "output.keep_checkpoints"},
});

constexpr auto kOpenInstructConverted = std::to_array<Rule>({
    {"dpo_loss_type", "objective.algo"},
    {"dpo_beta", "objective.beta"},
    {"gamma_beta_ratio dpo_gamma_beta_ratio", "objective.simpo_gamma", "", "it is that ratio times beta"},
    {"mixer_list dataset_mixer_list", "data.train"},
    {"chat_template_name", "model.chat_template", "", "it names a Jinja file"},
    {"num_epochs", "training.epochs"},
    {"clip_grad_norm", "training.max_grad_norm"},
    {"activation_memory_budget", "training.gradient_checkpointing", "",
     "it is the share of layers to recompute"},
    {"use_lora lora_rank", "lora.rank"},
    {"use_qlora", "model.quantization"},
    {"zero_stage", "distributed.shard"},
    {"use_8bit_optimizer", "training.optimizer"},
    {"offload_optimizer", "training.offload"},
});

constexpr std::string_view kOpenInstructIncidental =
    "exp_name run_name with_tracking wandb_* report_to push_to_hub hf_* save_to_hub try_* oe_eval_* "
    "eval_workspace eval_priority gs_bucket_path use_flash_attn attn_implementation attn_backend "
    "use_slow_tokenizer use_liger_kernel fused_optimizer dpo_use_paged_optimizer concatenated_forward "
    "packing low_cpu_mem_usage preprocessing_num_workers *cache* zero_* offload_* fsdp_* config_name timeout "
    "sync_each_batch profiling send_slack_alerts do_not_randomize_output_dir trust_remote_code reduce_loss";

/// Imports the mixer's alternating names and amounts. An amount with a point is a fraction, else a row count.
void convert_mixer_list(Translation& translation) {
  constexpr std::string_view kMixer = "mixer_list dataset_mixer_list dataset_mixer";
  const std::vector<std::string> mixer = words_of(translation.take(kMixer));
  std::vector<std::string> splits = words_of(translation.take("mixer_list_splits dataset_mixer_list_splits"));
  if (splits.empty()) splits = {"train"};
  std::vector<Source> all;
  for (size_t index = 0; 2 * index < mixer.size(); ++index) {
    const std::string stated = 2 * index + 1 < mixer.size() ? mixer[2 * index + 1] : "";
    const auto amount = number({.high = kLargestCount}).read(YAML::Node(stated));
    if (!amount) {
      translation.lose(kMixer, "expected data sets and their amounts in turn");
      return;
    }
    if (*amount == 0) continue;
    Source& source =
        all.emplace_back(source_named(mixer[2 * index], splits[std::min(index, splits.size() - 1)]));
    if (stated.find('.') == std::string::npos) {
      source.rows = std::llround(*amount);
    } else if (*amount < 1) {
      source.fraction = amount;
    } else if (*amount > 1) {
      translation.note(fmt::format(
          "an amount of {} repeats rows; prefopt takes each once, unless its source is listed again",
          *amount));
    }
  }
  set_sources(translation, "data.train", all, kMixer);
}

void convert_open_instruct(Translation& translation) {
  if (translation.settings.program.find("open_instruct/reward") != std::string::npos)
    throw InputError(
        "{} runs open-instruct's reward trainer, which prefopt does not translate; write the config by hand",
        translation.file);
  const bool is_old =
      translation.has(
          "dpo_loss_type dpo_beta dataset_mixer_list dataset_mixer num_train_epochs clip_grad_norm") &&
      !translation.has("loss_type beta mixer_list num_epochs");
  translation.note(
      fmt::format("open-instruct's defaults have changed; by its flags' names, this file has the {} ones",
                  is_old ? "older" : "newer"));
  translation.copy({"loss_type dpo_loss_type", "objective.algo", is_old ? "dpo" : "dpo_norm"});
  translation.copy({"beta dpo_beta", "objective.beta", is_old ? "0.1" : "5"});
  constexpr std::string_view kRatio = "gamma_beta_ratio dpo_gamma_beta_ratio";
  if (const ObjectiveConfig& objective = translation.config().objective; objective.algo == Algo::simpo) {
    translation.set("objective.simpo_gamma",
                    fmt::format("{:.12g}", translation.real(kRatio, 0.3) * objective.beta.value_or(1)),
                    kRatio);
    translation.note("objective.simpo_gamma is gamma_beta_ratio times beta");
  } else {
    translation.ignore(kRatio, "only simpo has it");
  }
  convert_mixer_list(translation);
  translation.lose(
      "chat_template_name",
      "it names one of open-instruct's own templates; save that as a file for model.chat_template");

  import_batch(translation, "per_device_train_batch_size", 8, "gradient_accumulation_steps");
  translation.copy({"num_epochs num_train_epochs", "training.epochs", is_old ? "2" : "1"});
  const bool warms_up = import_scheduler(translation, "lr_scheduler_type", "linear");
  translation.copy({"warmup_ratio", "training.warmup_ratio", is_old ? "0.03" : "0.1"});
  if (!warms_up)
    translation.note("a constant schedule warms up here, as in dpo.py; in dpo_tune_cache.py it does not");
  if (translation.config().training.lr_scheduler == LrScheduler::cosine)
    translation.note(
        "the cosine falls to 0 here, as in dpo_tune_cache.py; for dpo.py's floor, set training.min_lr_ratio");
  constexpr std::string_view kClip = "max_grad_norm clip_grad_norm";
  translation.set("training.max_grad_norm", std::max(translation.real(kClip, 0), 0.0), kClip);
  if (translation.real("activation_memory_budget", 1) < 1)
    translation.note(
        "activation_memory_budget: training.gradient_checkpointing stays auto, which recomputes what does "
        "not fit");

  const bool adapts = translation.flag("use_lora", false);
  for (const Rule& rule : {Rule{"lora_rank", "lora.rank", "64"},
                           {"lora_alpha", "lora.alpha", "16"},
                           {"lora_dropout", "lora.dropout", "0.1"}}) {
    if (adapts) {
      translation.copy(rule);
    } else {
      translation.ignore(rule.theirs, "open-instruct ignores it without use_lora");
    }
  }
  if (adapts && translation.flag("use_qlora", false)) import_nf4(translation, "use_qlora");
  if (translation.flag("use_8bit_optimizer", false))
    translation.set("training.optimizer", "adamw_8bit", "use_8bit_optimizer");
  import_offload(translation);
  if (const double stage = translation.real("zero_stage", 0); stage > 0) {
    translation.set("distributed.shard", stage == 3 ? "full" : "optimizer", "zero_stage");
  } else {
    import_sharding(translation);
  }
}

}  // namespace

Dialect open_instruct() {
  return {"open-instruct",        "open-instruct",         kOpenInstructCopied,
          kOpenInstructConverted, kOpenInstructIncidental, convert_open_instruct};
}

}  // namespace prefopt::foreign
