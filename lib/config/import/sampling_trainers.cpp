#include "config/import/sampling_trainers.h"

#include <cmath>

#include "config/import/common.h"

namespace prefopt::foreign {

namespace {

void import_sampling(Translation& translation, const GrpoDialect& dialect) {
  const auto key = [&](std::string_view name) { return fmt::format("{}{}", dialect.prefix, name); };
  translation.copy({key("max_completion_length"), "online.max_tokens", dialect.max_tokens});
  translation.copy({key("chat_template_kwargs"), "data.template_arguments"});
  for (const char* name : {"vllm_guided_decoding_regex", "vllm_structured_outputs_regex"})
    translation.lose(key(name), "prefopt does not constrain its samples");
  translation.copy({key("temperature"), "online.temperature"});
  translation.copy({key("shuffle_dataset"), "data.shuffle"});
  for (const auto& [name, neutral] :
       {std::pair{"top_p", 1.0}, {"top_k", 0.0}, {"min_p", 0.0}, {"repetition_penalty", 1.0}}) {
    if (translation.real(key(name), neutral) != neutral)
      translation.lose(key(name), "prefopt samples from the whole distribution");
  }
}

/// TRL's batch counts answers, and prefopt's counts prompts.
void import_prompts_of_step(Translation& translation, std::string_view per_device, double their_default) {
  constexpr std::string_view kRanks = "num_processes nproc_per_node";
  const double answers = translation.real(per_device, their_default) *
                         translation.real("gradient_accumulation_steps", 1) * translation.real(kRanks, 1) *
                         translation.real("nnodes num_nodes", 1);
  const double prompts = answers / static_cast<double>(translation.config().online.samples);
  if (prompts != std::floor(prompts)) {
    translation.require(fmt::format(
        "training.effective_batch_size: the prompts of a step, which are {} for each of the run's ranks",
        prompts));
    return;
  }
  translation.set("training.effective_batch_size", prompts, per_device);
  translation.note(fmt::format(
      "training.effective_batch_size counts prompts, and not answers{}",
      translation.has(kRanks) ? "" : "; it is for one rank, so multiply it by the ranks that the run had"));
}

}  // namespace

void import_grpo(Translation& translation, const GrpoDialect& dialect) {
  const auto key = [&](std::string_view name) { return fmt::format("{}{}", dialect.prefix, name); };
  import_sampling(translation, dialect);
  translation.copy({key("num_generations"), "online.samples", "8"});
  for (const auto& [theirs, ours] : {std::pair{"num_generations_eval", "online.eval_samples"},
                                     {"num_iterations", "online.reuse"},
                                     {"beta", "objective.beta"},
                                     {"epsilon", "objective.epsilon"},
                                     {"epsilon_high", "objective.epsilon_high"},
                                     {"loss_type", "objective.loss_type"},
                                     {"importance_sampling_level", "objective.importance"}})
    translation.copy({key(theirs), ours});
  if (const std::string weighs = key("use_bias_correction_kl");
      !translation.flag(weighs, dialect.weighs_kl) && translation.config().objective.beta > 0) {
    constexpr const char* kDifference =
        "prefopt always multiplies the KL term by the importance ratio, which changes its gradient";
    translation.has(weighs) ? translation.lose(weighs, kDifference) : translation.note(kDifference);
  }
  if (const std::string scale = key("scale_rewards"); translation.has(scale)) {
    const YAML::Node value = translation.take(scale);
    const std::optional<bool> flag = boolean().read(value);
    translation.set("objective.scale_rewards", flag ? YAML::Node(*flag ? "group" : "none") : value, scale);
  }
  for (const char* name : {"reward_funcs", "reward_weights", "reward_model_name_or_path"})
    translation.ignore(key(name), "write each reward and its weight into online.judge");
  translation.require("online.judge: a checker, a command or a reward model for each of the run's rewards");
  import_prompts_of_step(translation, dialect.per_device, dialect.answers_of_device);
}

void import_distillation(Translation& translation) {
  translation.set("objective.algo", "distill", "");
  translation.set("objective.on_policy", true, "");
  translation.copy({"teacher_model_name_or_path", "model.teacher"});
  if (!translation.config().model.teacher)
    translation.require("model.teacher: a Hugging Face folder or hub id");
  translation.copy({"beta", "objective.divergence"});
  translation.copy({"temperature", "objective.temperature"});
  import_sampling(translation, {});
}

}  // namespace prefopt::foreign
