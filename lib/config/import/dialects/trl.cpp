// TRL 1.20's scripts, with the older spellings that published recipes have.
#include "base/text/unicode.h"
#include "config/import/common.h"
#include "config/import/dialects/trl_data.h"
#include "config/import/sampling_trainers.h"
#include "config/import/training_arguments.h"
#include "config/objectives.h"

namespace prefopt::foreign {
namespace {

constexpr auto kTrlCopied = std::to_array<Rule>({
    {"model_name_or_path", "model.path"},
    {"model_revision", "model.revision"},
    {"tokenizer_name_or_path", "model.tokenizer"},
    {"chat_template_path", "model.chat_template"},
    {"max_length max_seq_length", "data.max_length", "",
     "prefopt cuts a long prompt's start before it cuts an answer's end"},
    {"max_prompt_length", "data.max_prompt_length"},
});

constexpr auto kTrlConverted = std::to_array<Rule>({
    {"loss_type", "objective.algo", "", "`sigmoid` is called dpo"},
    {"rpo_alpha cpo_alpha", "objective.sft_weight"},
    {"dataset_name dataset_mixer dataset_mixture datasets", "data.train"},
    {"test_split_size", "data.eval_fraction"},
    {"per_device_train_batch_size", "training.batch_size"},
    {"num_train_epochs", "training.epochs"},
    {"lr_scheduler_type", "training.lr_scheduler"},
    {"optim", "training.optimizer"},
    {"bf16 fp16", "training.precision"},
    {"use_cpu", "training.device"},
    {"use_peft lora_r", "lora.rank"},
    {"lora_alpha", "lora.alpha"},
    {"lora_dropout", "lora.dropout"},
    {"lora_target_modules", "lora.targets"},
    {"use_rslora", "lora.rslora"},
    {"lora_modules_to_save", "lora.modules_to_save"},
    {"load_in_4bit", "model.quantization"},
    {"center_rewards_coefficient", "objective.center_rewards"},
    {"assistant_only_loss", "data.train_on"},
    {"load_best_model_at_end metric_for_best_model", "output.keep_best"},
    {"deepspeed fsdp", "distributed.shard"},
    {"eval_strategy evaluation_strategy", "output.eval_steps"},
    {"overwrite_output_dir", "output.overwrite"},
    {"num_generations", "online.samples"},
    {"max_completion_length", "online.max_tokens"},
    {"reward_funcs", "online.judge"},
    {"teacher_model_name_or_path", "model.teacher"},
});

constexpr std::string_view kTrlIncidental =
    "dataset_num_proc no_remove_unused_columns use_flash_attention_2 activation_offloading padding_free "
    "pad_to_multiple_of precompute_ref_* generate_during_eval ignore_bias_buffers accelerate_config env "
    "lora_task_type bnb_4bit_quant_storage";

/// The words of a path or a command, in lower case.
std::set<std::string> words_of_name(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalpha(c) == 0; }, ' ');
  const std::vector<std::string> words = split_names(to_lower(name));
  return {words.begin(), words.end()};
}

/// Guesses the TRL trainer, which the YAML does not name. Empty if unclear: ORPO can look just like DPO.
std::string guess_trainer(const Translation& translation) {
  // GKD and its kin can have only the distillation trainer's keys, and RLOO only GRPO's.
  const std::set<std::string> all_words = words_of_name(
      translation.settings.program + " " + translation.file + " " + translation.config().output.dir);
  const auto unless_named = [&](const char* trainer, std::string_view others) {
    return std::ranges::any_of(split_names(others),
                               [&](const std::string& other) { return all_words.contains(other); })
               ? ""
               : trainer;
  };
  if (translation.has("teacher_model_name_or_path")) return unless_named("distill", "gkd gold minillm");
  if (translation.has("num_generations reward_funcs")) return unless_named("grpo", "rloo sdpo sdft gmpo");
  const std::string loss =
      translation.has("loss_type") ? translation.settings.values.at("loss_type").Scalar() : "";
  if (translation.has("cpo_alpha simpo_gamma") || loss == "simpo" || loss == "alphapo") return "cpo";
  if (loss.ends_with("nll") || loss == "dft") return "sft";
  if (translation.has("desirable_weight undesirable_weight") || loss == "kto" || loss == "apo_zero_unpaired")
    return "kto";
  if (translation.has("center_rewards_coefficient")) return "reward";
  const bool may_be_sft = !translation.has("beta loss_type");
  const fs::path file = translation.file;
  for (const std::string& hint : {translation.settings.program, file.filename().string(),
                                  translation.config().output.dir, file.parent_path().filename().string()}) {
    const std::set<std::string> words = words_of_name(hint);
    std::vector<std::string> named;
    for (const std::string name : {"orpo", "cpo", "dpo", "kto", "reward", "sft", "grpo"}) {
      const bool may_be_it = may_be_sft || (name != "sft" && name != "reward");
      if (words.contains(name) && may_be_it) named.push_back(name);
    }
    if (named.size() == 1) return named[0];
    if (named.size() > 1) return "";
  }
  if (translation.has("loss_type rpo_alpha label_smoothing precompute_ref_log_probs sync_ref_model ld_alpha "
                      "f_divergence_type"))
    return "dpo";
  if (may_be_sft && translation.has("packing completion_only_loss assistant_only_loss dataset_text_field"))
    return "sft";
  return "";
}

std::string choose_trainer(Translation& translation) {
  if (!translation.trainer.empty()) return translation.trainer;
  std::string trainer = guess_trainer(translation);
  translation.is_trainer_unknown = trainer.empty();
  if (trainer.empty()) trainer = "dpo";
  translation.note(fmt::format(
      "TRL's config does not name its trainer; this reads it as {}'s, and --trainer names another{}",
      trainer == "distill" ? "distillation" : to_upper(trainer),
      trainer == "dpo" ? " (ORPO's beta is objective.orpo_lambda)" : ""));
  return trainer;
}

void convert_dpo(Translation& translation) {
  const std::string loss = import_dpo_losses(translation, "loss_type", "loss_weights");
  translation.copy({"rpo_alpha", "objective.sft_weight"});
  translation.copy({"beta", "objective.beta", loss == "sigmoid_norm" ? "0.1" : ""});
  if (loss == "robust" || loss == "exo_pair") {
    translation.copy({"label_smoothing", "objective.label_smoothing"});
  } else if (translation.real("label_smoothing", 0) != 0) {
    translation.ignore(
        "label_smoothing",
        "TRL 1.20 ignores it with this loss; older ones applied it, as objective.label_smoothing does");
  }
}

void convert_cpo(Translation& translation) {
  const std::string loss = translation.word("loss_type", "sigmoid");
  const bool is_simpo = loss == "simpo" || loss == "alphapo";
  if (!is_simpo && loss != "sigmoid")
    translation.lose("loss_type", "prefopt has that loss only with a reference");
  translation.set("objective.algo", is_simpo ? "simpo" : "cpo", "loss_type");
  translation.copy({"beta", "objective.beta", is_simpo ? "0.1" : ""});
  translation.copy({"label_smoothing", "objective.label_smoothing"});
  translation.copy({"simpo_gamma", "objective.simpo_gamma"});
  const double nll = translation.real("cpo_alpha", 1);
  if (loss != "alphapo") translation.set("objective.sft_weight", is_simpo ? nll : nll - 1, "cpo_alpha");
  if (!is_simpo && nll != 1)
    translation.note("prefopt's cpo has an NLL of weight 1, so objective.sft_weight is cpo_alpha less 1");
}

void convert_objective(Translation& translation, const std::string& trainer) {
  if (trainer == "dpo") convert_dpo(translation);
  if (trainer == "cpo") convert_cpo(translation);
  if (trainer == "kto") {
    for (const Rule& rule : {Rule{"loss_type", "objective.algo", "kto"},
                             {"beta", "objective.beta"},
                             {"desirable_weight", "objective.desirable_weight"},
                             {"undesirable_weight", "objective.undesirable_weight"}})
      translation.copy(rule);
  }
  if (trainer == "reward" || trainer == "orpo" || trainer == "sft" || trainer == "grpo")
    translation.set("objective.algo", trainer, "");
  if (trainer == "distill") import_distillation(translation);
  if (trainer == "reward") translation.copy({"center_rewards_coefficient", "objective.center_rewards"});
  if (trainer == "orpo") {
    translation.copy({"beta", "objective.orpo_lambda", "", "ORPO's is objective.orpo_lambda here"});
    translation.note(
        "ORPO's NLL is a mean over each pair's own tokens here, and over a micro-batch's in TRL");
  }
  if (trainer == "sft") {
    if (!translation.word("loss_type", "nll").ends_with("nll"))
      translation.lose("loss_type", "prefopt's SFT has only the NLL");
    if (!translation.flag("completion_only_loss", true))
      translation.set("objective.prompt_loss", true, "completion_only_loss");
    if (!translation.flag("assistant_only_loss", false))
      translation.note(
          "prefopt's SFT scores the assistant's turns, where TRL scores all of a `messages` row; "
          "objective.prompt_loss adds the prompt");
  }
}

void convert_lora(Translation& translation, const std::string& trainer) {
  if (!translation.flag("use_peft", false)) {
    for (const char* key : {"lora_r", "lora_alpha", "lora_dropout", "lora_target_modules", "use_rslora"})
      translation.ignore(key, "TRL ignores it without use_peft");
    return;
  }
  translation.copy({"lora_r", "lora.rank", "16"});
  translation.copy({"lora_alpha", "lora.alpha", "32"});
  translation.copy({"lora_target_modules", "lora.targets", "[q_proj, v_proj]"});
  translation.copy({"use_rslora", "lora.rslora"});
  translation.copy({"lora_modules_to_save", "lora.modules_to_save"});
  import_dropout(translation,
                 translation.flag("disable_dropout",
                                  trainer != "sft" && !samples_each_step(translation.config().objective)),
                 "0.05");
  if (!translation.flag("load_in_4bit", false)) return;
  translation.take("use_bnb_nested_quant");
  import_nf4(translation, "load_in_4bit", "bnb_4bit_quant_type");
}

void convert_rate(Translation& translation, const std::string& trainer) {
  // prefopt's default learning rate rises for LoRA, and TRL's does not.
  const char* rate = translation.config().lora.rank == 0 && trainer != "distill" ? "" : "1e-6";
  if (trainer == "sft") rate = "2e-5";
  if (trainer == "reward") rate = "1e-4";
  translation.copy({"learning_rate", "training.learning_rate", rate});
}

void convert_trl(Translation& translation) {
  const std::string trainer = choose_trainer(translation);
  convert_objective(translation, trainer);
  convert_lora(translation, trainer);
  convert_trl_data(translation);
  if (translation.flag("packing", false))
    translation.note("packing: prefopt packs rows too, but a step is a count of rows, not of packs");
  // TRL cuts at 1024 unless `max_length` is null, and puts no plain row through the chat template.
  if (!samples_each_step(translation.config().objective) &&
      !translation.settings.values.contains("max_length") && !translation.has("max_seq_length"))
    translation.set("data.max_length", 1024, "max_length");
  translation.set("data.as_chat", false, "as_chat");
  if (trainer == "grpo") {
    import_grpo(translation);
  } else {
    import_batch(translation, "per_device_train_batch_size", 8, "gradient_accumulation_steps");
  }
  convert_rate(translation, trainer);
  import_schedule(translation);
  import_precision(translation, true);
  import_best_model(translation);
  import_sharding(translation);
  import_offload(translation);
}

}  // namespace

Dialect trl() { return {"trl", "TRL", kTrlCopied, kTrlConverted, kTrlIncidental, convert_trl, "", true}; }

}  // namespace prefopt::foreign
