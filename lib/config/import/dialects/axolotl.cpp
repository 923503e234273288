// Axolotl's configs, for SFT, reward models and its `rl` trainers that learn from stored feedback.
#include "base/text/unicode.h"
#include "config/import/common.h"
#include "config/import/dialects/trl_data.h"
#include "config/import/sampling_trainers.h"
#include "config/import/training_arguments.h"
#include "config/options/data_types.h"

namespace prefopt::foreign {
namespace {

constexpr auto kAxolotlCopied = std::to_array<Rule>({
    {"base_model", "model.path"},
    {"revision_of_model", "model.revision"},
    {"tokenizer_config", "model.tokenizer"},
    {"lora_model_dir", "model.adapter"},

    {"num_epochs", "training.epochs"},
    {"max_steps", "training.max_steps"},
    {"learning_rate", "training.learning_rate"},
    {"cosine_min_lr_ratio", "training.min_lr_ratio"},
    {"early_stopping_patience", "training.early_stopping"},
    {"val_set_size", "data.eval_fraction"},
    {"eval_steps", "output.eval_steps"},
    {"mlflow_tracking_uri", "output.mlflow"},
    {"mlflow_experiment_name", "output.mlflow_experiment"},
});

constexpr auto kAxolotlConverted = std::to_array<Rule>({
    {"rl reward_model", "objective.algo"},
    {"sequence_len", "data.max_length"},
    {"max_prompt_len", "data.max_prompt_length"},
    {"rl_beta", "objective.beta"},
    {"orpo_alpha", "objective.orpo_lambda"},
    {"test_datasets", "data.eval"},
    {"micro_batch_size", "training.batch_size"},
    {"train_on_inputs", "objective.prompt_loss"},
    {"lora_target_linear", "lora.targets"},
});

constexpr std::string_view kAxolotlIncidental =
    "wandb_* use_wandb *swanlab* *otel_* comet_* use_comet *mlflow* use_tensorboard dataset_prepared_path "
    "dataset_num_proc dataset_processes model_type tokenizer_type strict *_attention liger_* "
    "cut_cross_entropy lora_*_kernel fused_attn_kernel use_kernels use_*moe experts_implementation "
    "flex_attn_* *_hybrid_attn_impl pad_to_sequence_len eval_sample_packing eval_batch_size saves_per_epoch "
    "save_first_step auto_resume_* activation_offloading low_cpu_mem_usage loss_watchdog_* dp_*_size "
    "*_parallel_size num_labels skip_prepare_dataset shuffle_merged_datasets";

constexpr Rule kAxolotlBeta{"rl_beta dpo_beta", "objective.beta", "0.1"};
constexpr auto kAxolotlObjectives = std::to_array<ObjectiveRules>({
    {"sft", "sft", {{{"train_on_inputs", "objective.prompt_loss"}}}},
    {"reward", "reward", {{{"center_rewards_coefficient", "objective.center_rewards"}}}},
    {"dpo",
     "dpo",
     {{kAxolotlBeta,
       {"dpo_label_smoothing", "objective.label_smoothing"},
       {"rpo_alpha", "objective.sft_weight"}}}},
    {"grpo", "grpo"},
    {"ipo", "ipo", {{kAxolotlBeta}}},
    {"orpo", "orpo", {{{"rl_beta orpo_alpha", "objective.orpo_lambda"}}}},
    {"simpo",
     "simpo",
     {{kAxolotlBeta, {"simpo_gamma", "objective.simpo_gamma"}, {"cpo_alpha", "objective.sft_weight", "1"}}}},
    {"kto",
     "kto",
     {{kAxolotlBeta,
       {"kto_desirable_weight", "objective.desirable_weight"},
       {"kto_undesirable_weight", "objective.undesirable_weight"}}}},
});

/// The columns for each suffix of a data set's `type`. They are empty where prefopt detects them itself.
constexpr auto kAxolotlRowTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"bradley_terry.chat_template", "{prompt: input}"},
    {"chat_template.argilla", ""},
    {"chat_template.default", "{prompt: messages}"},
    {"chat_template", ""},
    {".argilla_chat", ""},
    {".argilla", "{prompt: instruction, chosen: chosen_response, rejected: rejected_response}"},
    {".intel", "{prompt: question}"},
    {".icr", "{prompt: input}"},
    {".prompt_pairs", ""},
    {".ultra", ""},
    {"user_defined.default", ""},
    {"sharegpt", ""},
    {"alpaca", ""},
    {"alpaca:chat", ""},
});

/// The keys that name a column. A conversation is the prompt where the answers are in columns of their own.
constexpr auto kAxolotlFields = std::to_array<std::pair<const char*, Role>>({
    {"field_messages", Role::completion},
    {"field_prompt", Role::prompt},
    {"field_instruction", Role::prompt},
    {"field_chosen", Role::chosen},
    {"field_rejected", Role::rejected},
    {"field_completion", Role::completion},
    {"field_output", Role::completion},
    {"field_label", Role::label},
    {"field_system", Role::system},
    {"field_tools", Role::tools},
});

/// The other keys of a data set's entry that are translated, or that change nothing here.
constexpr std::string_view kAxolotlEntryKeys =
    "path name split data_dir data_files revision type field_input ds_type trust_remote_code";

/// The columns of a data set's entry, or nothing if prefopt does not train on its kind of rows.
std::optional<Columns> columns_of_entry(const YAML::Node& entry, std::optional<Algo> algo) {
  if (algo == Algo::grpo) return Columns();  // Its `type` names a Python function.
  const bool has_own_type = entry.IsMap() && entry["type"].IsDefined() && entry["type"].IsMap();
  const std::string type = has_own_type ? "user_defined.default" : word_in(entry, "type");
  const auto* known =
      std::ranges::find_if(kAxolotlRowTypes, [&](const auto& each) { return type.ends_with(each.first); });
  if (known == kAxolotlRowTypes.end()) return std::nullopt;
  Columns named = columns().read(YAML::Load(std::string(known->second))).value_or(Columns());
  const bool has_pairs = algo != Algo::sft && algo != Algo::kto;
  if (!has_pairs) std::erase_if(named.names, [](const auto& each) { return each.first != Role::prompt; });
  const YAML::Node fields = has_own_type ? entry["type"] : entry;
  for (auto [key, role] : kAxolotlFields) {
    if (has_pairs && std::string_view(key) == "field_messages") role = Role::prompt;
    const std::string name = word_in(fields, key);
    if (!name.empty() && (role != Role::completion || !is_usual_conversation(name)))
      named.names[role] = {name};
  }
  if (const std::string input = word_in(fields, "field_input"); !input.empty())
    named.names.try_emplace(Role::prompt, 1, "instruction").first->second.push_back(input);
  return named;
}

/// Notes the keys of a data set's entry, and of its own `type`, that have no match here.
void note_lost_fields(Translation& translation, const YAML::Node& entry) {
  std::vector<std::string> known = split_names(kAxolotlEntryKeys);
  for (const auto& field : kAxolotlFields) known.emplace_back(field.first);
  for (const YAML::Node& map : {entry, entry["type"]}) {
    if (!map.IsMap()) continue;
    for (const auto& item : map) {
      if (!item.second.IsNull() && std::ranges::count(known, item.first.Scalar()) == 0)
        translation.note(fmt::format("a data set's `{}` is left out", excerpt(item.first.Scalar())));
    }
  }
  if (translation.config().objective.algo == Algo::grpo)
    translation.note(
        "a data set's `type` is Python code, which is not run; name the prompt's column in data.columns, and "
        "add any system prompt to the rows");
  else if (!word_in(entry, "type").starts_with("chat_template"))
    translation.note(
        "Axolotl prints these rows in their `type`'s own format, and prefopt with the model's chat template");
}

void convert_axolotl_sources(Translation& translation, const char* key, std::string_view ours) {
  std::vector<Source> all;
  const YAML::Node list = translation.take(key);
  if (!list.IsSequence()) return translation.lose(key, "expected a list of data sets");
  if (translation.has("processor_type"))
    return translation.lose(key, "they have images or sound, and prefopt trains on text");
  for (const YAML::Node& entry : list) {
    const std::optional<Columns> named = columns_of_entry(entry, translation.config().objective.algo);
    if (!named)
      return translation.lose(
          key, fmt::format("prefopt does not know rows of the type \"{}\"", excerpt(word_in(entry, "type"))));
    note_lost_fields(translation, entry);
    for (Source& source : sources_of(translation, entry)) {
      if (!named->names.empty()) source.columns = named;
      if (source.is_on_hub() && !word_in(entry, "revision").empty())
        source.revision = word_in(entry, "revision");
      all.push_back(std::move(source));
    }
  }
  set_sources(translation, ours, all, key);
}

void convert_axolotl_adapter(Translation& translation) {
  const std::string adapter = translation.word("adapter");
  if (adapter.empty()) return;
  if (adapter != "lora" && adapter != "qlora")
    throw InputError("{} has the adapter {}, which prefopt does not have; choose lora or qlora",
                     translation.file, excerpt(adapter));
  for (const Rule& rule : {Rule{"lora_r", "lora.rank"},
                           {"lora_alpha", "lora.alpha"},
                           {"peft_use_rslora", "lora.rslora"},
                           {"lora_modules_to_save", "lora.modules_to_save"}})
    translation.copy(rule);
  constexpr std::string_view kTargets = "lora_target_modules";
  if (translation.flag("lora_target_linear", false)) {
    translation.take(kTargets);  // Axolotl adds them to all the linear layers.
  } else if (translation.take(kTargets).IsScalar()) {
    translation.lose(kTargets,
                     "prefopt takes names and not a pattern, and adapts all of the language model's layers");
  } else {
    translation.copy({kTargets, "lora.targets"});
  }
  import_dropout(translation, translation.config().objective.algo != Algo::sft &&
                                  translation.config().objective.algo != Algo::grpo);
  if (translation.flag("load_in_4bit", false)) {
    translation.take("quantize_moe_experts");  // prefopt always quantises the experts.
    import_nf4(translation, "load_in_4bit");
  }
}

/// Imports the batch size. If no accumulation is set, Axolotl derives it from `batch_size`, which is then
/// one device's share of a step.
void convert_axolotl_batch(Translation& translation) {
  constexpr std::string_view kAccumulation = "gradient_accumulation_steps";
  const bool derives = translation.has("batch_size") && !translation.has(kAccumulation);
  const double steps =
      derives ? std::floor(translation.real("batch_size", 1) / translation.real("micro_batch_size", 1)) : 1;
  import_batch(translation, "micro_batch_size", 1, kAccumulation, steps);
  if (!derives) {
    translation.ignore("batch_size", "gradient_accumulation_steps is stated too, and is taken instead");
  } else if (!translation.config().training.effective_batch_size &&
             !translation.is_lost("micro_batch_size")) {
    translation.set("training.gradient_accumulation_steps", steps, "batch_size");
  }
}

void convert_axolotl(Translation& translation) {
  const bool is_reward_model = translation.flag("reward_model", false);
  const std::string objective = translation.word("rl", is_reward_model ? "reward" : "sft");
  import_objective(translation, is_reward_model ? "reward_model" : "rl", objective, kAxolotlObjectives);
  if (objective == "dpo" && translation.has("dpo_loss_type"))
    import_dpo_losses(translation, "dpo_loss_type", "dpo_loss_weights");
  if (objective == "sft") translation.set("data.train_on", "all", "");
  convert_axolotl_adapter(translation);

  convert_axolotl_sources(translation, "datasets", "data.train");
  convert_axolotl_sources(translation, "test_datasets", "data.eval");
  translation.set("data.as_chat", true, "");
  if (translation.word("chat_template", "tokenizer_default") != "tokenizer_default")
    translation.ignore("chat_template",
                       "prefopt takes the tokenizer's, unless model.chat_template names a file");
  if (const YAML::Node tokens = translation.take("special_tokens");
      tokens.IsMap() && tokens.size() == 1 && tokens["pad_token"].IsDefined()) {
    translation.ignore("special_tokens", "prefopt needs no pad token");
  } else {
    translation.lose("special_tokens", "prefopt keeps the tokenizer as it is");
  }
  translation.ignore("eot_tokens", "prefopt finds the end of a turn in the template");
  if (translation.real("evals_per_epoch", 0) > 1)
    translation.ignore("evals_per_epoch", "output.eval_steps counts steps");
  if (translation.flag("sample_packing", false))
    translation.note(
        "sample_packing: Axolotl's batch counts packs, and prefopt's rows; raise the batch by the rows in a "
        "pack");
  const auto is_for_speed = [](const std::string& plugin) {
    return std::ranges::any_of(
        std::array{"CutCrossEntropyPlugin", "LigerPlugin", "KernelsPlugin", "SwanLabPlugin"},
        [&](const char* name) { return plugin.ends_with(name); });
  };
  if (!std::ranges::all_of(words_of(translation.take("plugins")), is_for_speed))
    translation.lose("plugins", "prefopt has none");

  if (objective == "grpo") {
    // Axolotl runs TRL 1.8.
    import_grpo(translation, {.prefix = "trl.",
                              .per_device = "micro_batch_size",
                              .answers_of_device = 1,
                              .max_tokens = "256",
                              .weighs_kl = false});
    for (const char* key : {"sequence_len", "max_prompt_len"})
      translation.ignore(key, "Axolotl's GRPO cuts and drops no prompt");
  } else {
    translation.copy({"sequence_len", "data.max_length", "512",
                      "Axolotl drops a longer row by default, and prefopt cuts it"});
    translation.copy({"max_prompt_len", "data.max_prompt_length"});
    convert_axolotl_batch(translation);
  }
  if (import_scheduler(translation, "lr_scheduler", "cosine")) {
    translation.copy(translation.has("warmup_steps") ? Rule{"warmup_steps", "training.warmup_steps"}
                                                     : Rule{"warmup_ratio", "training.warmup_ratio", "0.03"});
  } else {
    ignore_warmup(translation);
  }
  import_optimizer(translation, "optimizer");
  import_precision(translation, true);
  import_best_model(translation);
  import_sharding(translation);
  import_offload(translation);
}

}  // namespace

Dialect axolotl() {
  return {"axolotl",
          "Axolotl",
          kAxolotlCopied,
          kAxolotlConverted,
          kAxolotlIncidental,
          convert_axolotl,
          "base_model sequence_len",
          true};
}

}  // namespace prefopt::foreign
