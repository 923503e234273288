#include "config/options/consistency.h"

#include <fmt/ranges.h>

#include <set>

#include "base/error.h"
#include "base/text/unicode.h"
#include "config/batch_size.h"
#include "config/held_out_metric.h"
#include "config/limits.h"
#include "config/objectives.h"
#include "config/options/data_types.h"
#include "config/options/options.h"

namespace prefopt {
namespace {

struct NoEffectCheck {
  const Config& config;

  void operator()(bool has_no_effect, const char* key, std::string_view why, std::string_view fix) const {
    const Option& option = find_option(key);
    if (has_no_effect && option.write(config) != option.default_value) {
      throw InputError("{} has no effect {}; remove it, or {}", key, why, fix);
    }
  }
};

void check_objective_options(const Config& config, const ObjectiveConfig& objective) {
  const NoEffectCheck refuse_if{config};
  const Algorithm& algorithm = find_algorithm(objective.algo);
  const std::string with_algo = fmt::format("with objective.algo {}", algorithm.algo);
  constexpr std::string_view kUseDpo = "set objective.algo to one that has it, such as dpo";
  refuse_if(algorithm.default_beta == 0 && !algorithm.is_policy_gradient, "objective.beta", with_algo,
            objective.algo == Algo::orpo ? "use objective.orpo_lambda" : kUseDpo);
  if (objective.beta == 0 && !algorithm.is_policy_gradient)
    throw InputError("objective.beta cannot be 0 {}: expected a number above 0", with_algo);
  refuse_if(algorithm.has_teacher || (!algorithm.has_reference && !holds_reference(objective)),
            "model.reference", with_algo,
            algorithm.is_policy_gradient ? "set objective.beta above 0" : kUseDpo);
  refuse_if(!algorithm.smooths_labels, "objective.label_smoothing", with_algo, kUseDpo);
  // SFT is the NLL with a weight of 1, so a config that has that term can be switched to it.
  refuse_if(objective.algo == Algo::sft ? objective.sft_weight != 1 : !takes_sft_weight(objective),
            "objective.sft_weight", with_algo, kUseDpo);
  refuse_if(!is_sft(objective) && config.data.train_on == TrainOn::all, "data.train_on", with_algo,
            "set objective.algo to sft");
  constexpr std::string_view kWrite = "train a model that writes answers";
  refuse_if(algorithm.has_reward_head, "output.sample_prompts", with_algo, kWrite);
  refuse_if(algorithm.has_reward_head && config.output.check_prompts > 0, "output.check_prompts", with_algo,
            kWrite);
  for (const Algorithm& other : kAlgorithms) {
    for (const std::string_view key : other.own_keys) {
      if (key.empty() || std::ranges::count(algorithm.own_keys, key) > 0) continue;
      refuse_if(true, std::string(key).c_str(), with_algo,
                fmt::format("set objective.algo to {}", other.algo));
    }
  }
  if (objective.algo == Algo::exo_pair && objective.label_smoothing == 0)
    throw InputError("objective.algo exo_pair needs objective.label_smoothing above 0; its paper has 0.001");
  refuse_if(objective.algo == Algo::orpo && objective.orpo_lambda == 0, "objective.label_smoothing",
            "with objective.orpo_lambda 0", "raise that");
  refuse_if(!algorithm.has_nll && objective.sft_weight == 0 && objective.prompt_loss.value_or(false),
            "objective.prompt_loss", with_algo,
            takes_sft_weight(objective) ? "set objective.sft_weight" : "set objective.algo to sft");
}

void check_objective(const Config& config) {
  ObjectiveConfig objective = config.objective;
  // `auto` passes if the rows may pick an objective that fits. It is checked again once they have.
  if (!objective.algo) {
    for (const Algo algo : {Algo::sft, Algo::kto}) {
      objective.algo = algo;
      try {
        check_objective_options(config, objective);
        return;
      } catch (const InputError&) {
        objective.algo = Algo::dpo;
      }
    }
  }
  check_objective_options(config, objective);
}

void check_lora(const Config& config) {
  const NoEffectCheck refuse_if{config};
  // With a rank, the section is compared with the adapter once that is open.
  for (const char* key : {"lora.alpha", "lora.targets", "lora.rslora", "lora.modules_to_save"}) {
    const std::string unset = fmt::format("override it with {}={}", key, find_option(key).default_value);
    refuse_if(config.model.adapter && config.lora.rank == 0, key, "beside model.adapter, which has its own",
              unset);
  }
  for (const char* key :
       {"lora.alpha", "lora.targets", "lora.rslora", "lora.dropout", "lora.modules_to_save"}) {
    refuse_if(!config.trains_adapter(), key, "without an adapter", "set lora.rank");
  }
  if (config.model.quantization == Quantize::nf4 && !config.trains_adapter())
    throw InputError("model.quantization nf4 freezes the weights, so it needs an adapter; set lora.rank");
}

void check_columns(const Columns& columns, const Algorithm& algorithm, std::string_view key) {
  const auto has = [&](Role role) { return columns.names.contains(role); };
  std::multiset<std::string> names;
  for (const auto& entry : columns.names) names.insert(entry.second.begin(), entry.second.end());
  for (const Role role : {Role::chosen, Role::rejected}) {
    if (!has(role) && !has(Role::a) && !has(Role::completion) && !has(Role::answers))
      names.emplace(name_of(role));
  }
  for (const std::string& name : names) {
    if (names.count(name) > 1)
      throw InputError("{} uses \"{}\" twice; each part needs a column of its own", key, name);
  }
  if (has(Role::winner) && has(Role::chosen) && !has(Role::a))
    throw InputError(
        "{} names a winner, which picks between a and b; name the answers as a and b, in place of chosen and "
        "rejected",
        key);
  if (has(Role::scores) && has(Role::ranks))
    throw InputError("{} names both scores and ranks; keep one", key);
  if (has(Role::margin) && !algorithm.takes_margins)
    throw InputError(
        "{} names a margin, which has no effect with objective.algo {}; remove it, or set objective.algo to "
        "one that has margins, such as dpo or reward",
        key, algorithm.algo);
}

void check_preparation(const Config& config) {
  const NoEffectCheck refuse_if{config};
  const DataConfig& data = config.data;
  refuse_if(data.eval_fraction == 0, "data.split_by", "without data.eval_fraction", "set that");
  refuse_if(config.privacy.is_enabled() && !config.privacy.unit_column, "data.deduplicate",
            "in a private run whose every row is its own unit, since one unit may not remove another's row",
            "set privacy.unit_column to drop the copies within each unit");
  const auto has_weight = [](const Source& source) { return source.weight.value_or(1) != 1; };
  if (std::ranges::any_of(data.eval, has_weight))
    throw InputError(
        "data.eval: a source's `weight` has no effect, since an evaluation takes each row once; remove it");
  if (std::ranges::none_of(data.train, has_weight)) return;
  if (config.privacy.is_enabled())
    throw InputError(
        "a source's `weight` cannot be used with privacy.dp_enabled, since each unit must be as likely to be "
        "drawn as any other; remove it");
  if (has_rounds(config))
    throw InputError(
        "a source's `weight` cannot be used with online rounds, since a round samples each prompt once; use "
        "its `fraction`");
}

void check_training_options(const Config& config) {
  const NoEffectCheck refuse_if{config};
  const TrainingConfig& training = config.training;
  const DataConfig& data = config.data;
  for (const char* key : {"training.adam_beta1", "training.adam_beta2", "training.adam_epsilon"}) {
    refuse_if(training.optimizer == OptimizerKind::sgd, key, "with training.optimizer sgd",
              "set training.optimizer to adamw");
  }
  refuse_if(training.lr_scheduler == LrScheduler::constant, "training.min_lr_ratio",
            "with training.lr_scheduler constant", "set training.lr_scheduler to linear or cosine");
  refuse_if(training.warmup_steps.has_value(), "training.warmup_ratio", "beside training.warmup_steps",
            "remove that");
  refuse_if(!data.eval.empty(), "data.eval_fraction", "beside data.eval",
            "set data.eval_fraction=0 or data.eval=null");
  for (const char* key : {"output.eval_steps", "output.keep_best", "training.early_stopping"}) {
    refuse_if(data.eval.empty() && data.eval_fraction == 0, key, "with nothing to evaluate",
              "set data.eval or data.eval_fraction");
  }
  refuse_if(!config.output.eval_steps && !has_rounds(config), "training.early_stopping",
            "with no evaluation during training", "set output.eval_steps");
  if (const HeldOutMetric metric(config); !HeldOutMetric::can_rank(metric.name)) {
    throw InputError(
        "output.keep_best cannot be \"{}\": expected one of eval_{}; for one source of data.eval, write "
        "{}NAME/loss or the like",
        excerpt(metric.name), fmt::join(HeldOutMetric::kKinds, ", eval_"), kSourceMetrics);
  }
}

void check_policy_gradient(const Config& config) {
  const NoEffectCheck refuse_if{config};
  const ObjectiveConfig& objective = config.objective;
  for (const char* key : {"online.reuse", "online.patience", "online.tools"})
    refuse_if(!is_policy_gradient(objective), key, "without reinforcement learning",
              "set objective.algo to grpo or rloo");
  for (const char* key : {"online.eval_samples", "output.save_rollouts"})
    refuse_if(!is_policy_gradient(objective) && !has_teacher(objective), key,
              "without reinforcement learning", "set objective.algo to grpo or rloo");
  refuse_if(!config.online.tools, "online.max_turns", "without tools", "set online.tools");
  if (!is_policy_gradient(objective)) return;
  const Algo algo = find_algorithm(objective.algo).algo;
  if (!config.is_online())
    throw InputError(
        "objective.algo {} needs rewards; set online.judge, as in online.judge={{check: number, column: "
        "answer}}",
        algo);
  const std::string with_algo = fmt::format("with objective.algo {}", algo);
  refuse_if(true, "online.rounds", with_algo,
            "set the run's length with training.epochs or training.max_steps");
  refuse_if(true, "online.schedule", with_algo, "use an objective that has rounds, such as dpo");
  refuse_if(objective.loss_type == LossType::cispo, "objective.epsilon", "with objective.loss_type cispo",
            "set objective.epsilon_high");
  const bool evaluates = !config.data.eval.empty() || config.data.eval_fraction > 0;
  refuse_if(!evaluates, "online.eval_samples", "with nothing to evaluate",
            "set data.eval or data.eval_fraction");
  if (evaluates && config.online.has_only_relative_judges())
    throw InputError(
        "an endpoint only compares a prompt's answers with each other, so held-out prompts would always "
        "average 0.5; add another judge to "
        "online.judge, or remove data.eval and data.eval_fraction and run `prefopt compare` afterwards");
}

void check_teacher(const Config& config) {
  const NoEffectCheck refuse_if{config};
  const ModelConfig& model = config.model;
  refuse_if(!model.teacher, "model.teacher_system", "without a teacher", "set model.teacher=self");
  refuse_if(!model.teacher || model.teaches_itself(), "model.teacher_quantization",
            "unless model.teacher is another model", "set model.quantization");
  if (!has_teacher(config.objective)) return;
  if (!model.teacher)
    throw InputError("objective.algo distill needs model.teacher: a model's folder, its hub id, or self");
  if (model.teaches_itself() && !model.teacher_system)
    throw InputError(
        "model.teacher self would teach the model what it does already; name a system prompt's file in "
        "model.teacher_system");
  if (config.training.compile_model)
    throw InputError(
        "training.compile_model cannot be used with objective.algo distill, since no graph holds the "
        "teacher's states; remove it");
  for (const char* key : {"online.judge", "online.rounds", "online.schedule"})
    refuse_if(true, key, "with objective.algo distill", "use an objective that has a judge, such as grpo");
  if (config.objective.on_policy.value_or(true)) return;
  constexpr std::string_view kWhy = "when the student trains on the rows' answers",
                             kFix = "set objective.on_policy=true";
  if (config.online.samples != 1 || config.online.max_tokens != kEpisodeTokens)
    throw InputError("online.{} has no effect {}; remove it, or {}",
                     config.online.samples != 1 ? "samples" : "max_tokens", kWhy, kFix);
  for (const char* key : {"online.temperature", "online.eval_samples", "output.save_rollouts"})
    refuse_if(true, key, kWhy, kFix);
}

void check_online(const Config& config) {
  const bool distils = has_teacher(config.objective);
  for (const char* key :
       {"online.samples", "online.rounds", "online.max_tokens", "online.temperature", "online.schedule"})
    NoEffectCheck{config}(!config.is_online() && !distils, key, "without a judge", "set online.judge");
  if (config.online.samples < 2 && !distils)
    throw InputError(
        "online.samples cannot be 1, since a prompt's answers are compared with each other; raise it");
  const auto refuse_if = [&](bool refused, std::string_view what, std::string_view why) {
    if (refused && config.is_online())
      throw InputError("{} cannot be used with {}, since {}", what,
                       distils ? "objective.on_policy" : "online.judge", why);
  };
  refuse_if(config.privacy.is_enabled(), "privacy.dp_enabled",
            distils ? "ε does not cover sampling from private prompts; distil on rows that have answers"
                    : "the prompts and their answers would reach the judge and the run's folder, which ε "
                      "does not cover; "
                      "remove one of the two");
  refuse_if(has_reward_head(config.objective), "objective.algo reward",
            "a reward model writes no answers; train it on the rounds/ of another run");
  refuse_if(config.model.reference && has_rounds(config), "model.reference",
            "each round's reference is the model that sampled it; remove it");
  refuse_if(config.data.eval_fraction > 0 && has_rounds(config), "data.eval_fraction",
            "prompts have no answers to evaluate; name judged rows in data.eval, or run `prefopt compare` "
            "afterwards");
  refuse_if(config.data.train_on == TrainOn::all, "data.train_on",
            "only the sampled answers are trained on; remove it");
  constexpr std::string_view kNoShapes =
      "the shapes of the sampled micro-batches are not known ahead; remove it";
  refuse_if(config.training.compile_model, "training.compile_model", kNoShapes);
  refuse_if(config.training.padding == Padding::bucket, "training.padding bucket", kNoShapes);
}

void check_sharding(const Config& config) {
  if (const char* reason = obstacle_to_full_sharding(config);
      reason != nullptr && config.distributed.shard == Shard::full)
    throw InputError("distributed.shard cannot be full {}, or set distributed.shard to optimizer", reason);
}

void check_privacy(const Config& config) {
  const PrivacyConfig& privacy = config.privacy;
  for (const Option& option : options()) {
    if (option.key.starts_with("privacy."))
      NoEffectCheck{config}(!privacy.dp_enabled, option.key.c_str(), "without privacy.dp_enabled",
                            "set that to true");
  }
  if (!privacy.is_enabled()) return;
  if (privacy.epsilon && privacy.noise_multiplier)
    throw InputError("privacy.epsilon and privacy.noise_multiplier each decide the other; remove one");
  if (privacy.noise_multiplier.value_or(1) < kLeastNoise && !privacy.insecure_seed)
    throw InputError(
        "privacy.noise_multiplier below {} gives no privacy; raise it, or for a test set "
        "privacy.insecure_seed",
        kLeastNoise);
  const auto refuse_if = [](bool refused, std::string_view what, std::string_view why) {
    if (refused) throw InputError("{} cannot be used with privacy.dp_enabled, since {}", what, why);
  };
  const TrainingConfig& training = config.training;
  refuse_if(find_algorithm(config.objective.algo).has_kl_baseline, "objective.algo kto",
            "its baseline makes each row's gradient depend on the step's other rows; set objective.algo to "
            "apo_zero_unpaired, which has none");
  refuse_if(config.data.eval_fraction > 0, "data.eval_fraction",
            "evaluation would publish what it finds in private rows; name public ones in data.eval");
  refuse_if(!config.data.shuffle, "data.shuffle: false",
            "ε holds only if each step draws its units at random; remove it");
  refuse_if(config.data.group_by_prompt, "data.group_by_prompt",
            "ε holds only if each step draws its units at random; remove it, or protect a prompt's rows "
            "together with privacy.unit_column");
  constexpr std::string_view kNoGraphs =
      "the shapes of the units' gradients follow the secret draws; remove it";
  refuse_if(training.compile_model, "training.compile_model", kNoGraphs);
  refuse_if(training.padding.value_or(Padding::none) != Padding::none, "training.padding", kNoGraphs);
  refuse_if(training.pad_across_ranks, "training.pad_across_ranks", kNoGraphs);
  for (const Source& source : config.data.train) {
    refuse_if(source.rows || source.fraction, "a training source's `rows` or `fraction`",
              "one unit could then decide which others are in the sample; save the sample as a file");
  }
}

}  // namespace

void check_consistency(const Config& config, bool needs_rows) {
  if (config.model.path.empty()) throw InputError("model.path is required: a model's folder or its hub id");
  if (needs_rows && config.data.train.empty())
    throw InputError("data.train is required: a file, a folder or a hub data set of training rows");
  if (config.data.max_length != DataConfig::kAutoLength &&
      config.data.max_prompt_length >= config.data.max_length) {
    throw InputError("data.max_prompt_length leaves no room for an answer; set it below data.max_length, {}",
                     config.data.max_length);
  }
  const Algorithm& algorithm = find_algorithm(config.objective.algo);
  check_columns(config.data.columns, algorithm, "data.columns");
  bool uses_default_columns = false;
  for (const auto* sources : {&config.data.train, &config.data.eval}) {
    for (const Source& source : *sources) {
      if (source.columns) check_columns(*source.columns, algorithm, "`columns` of " + source.path);
      uses_default_columns |= !source.columns;
    }
  }
  NoEffectCheck{config}(!uses_default_columns && !config.data.train.empty(), "data.columns",
                        "when every source names its own columns", "remove theirs");
  NoEffectCheck{config}(!config.output.mlflow, "output.mlflow_experiment", "without a server",
                        "set output.mlflow");
  check_objective(config);
  check_lora(config);
  check_preparation(config);
  check_sharding(config);
  check_teacher(config);
  check_policy_gradient(config);
  check_online(config);
  check_training_options(config);
  check_privacy(config);
  check_batch_size(config.training);
}

}  // namespace prefopt
