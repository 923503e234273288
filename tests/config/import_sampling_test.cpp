// The import of GRPO and distillation.

#include "support/imports.h"

namespace prefopt::test {
namespace {

TEST_CASE("GRPO's and distillation's settings carry over, with a step counted in prompts") {
  const std::string comments = check_import("a.yaml", R"(
model_name_or_path: org/model
reward_funcs: [accuracy_reward]
num_generations: 4
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
beta: 0.04
epsilon_high: 0.28
loss_type: dr_grpo
scale_rewards: false
top_p: 0.9
use_vllm: true
)",
                                            {{"objective.algo", "grpo"},
                                             {"online.samples", "4"},
                                             {"online.max_tokens", "512"},
                                             {"training.effective_batch_size", "8"},
                                             {"objective.beta", "0.04"},
                                             {"objective.epsilon_high", "0.28"},
                                             {"objective.loss_type", "dr_grpo"},
                                             {"objective.scale_rewards", "none"},
                                             {"data.max_length", "auto"}});
  CHECK_THAT(comments, ContainsSubstring("- online.judge:") && ContainsSubstring("- top_p (0.9)") &&
                           ContainsSubstring("infrastructure: use_vllm"));
  check_import("a.yml", R"(
base_model: org/model
rl: grpo
trl: {beta: 0.001, max_completion_length: 256, num_generations: 4, reward_funcs: [rewards.rand], use_vllm: true}
datasets: [{path: openai/gsm8k, name: main, type: rewards.transform}]
micro_batch_size: 8
)",
               {{"objective.algo", "grpo"},
                {"objective.beta", "0.001"},
                {"online.max_tokens", "256"},
                {"training.effective_batch_size", "2"},
                {"data.train", R"({path: "hf://datasets/openai/gsm8k", subset: "main", split: "train"})"}});
  check_import("a.sh",
               "trl distillation --model_name_or_path a/b --teacher_model_name_or_path a/c --beta 0.5 "
               "--temperature 0.7",
               {{"objective.algo", "distill"},
                {"model.teacher", "\"a/c\""},
                {"objective.on_policy", "true"},
                {"objective.divergence", "0.5"},
                {"objective.temperature", "0.7"},
                {"online.temperature", "0.7"},
                {"online.samples", "1"},
                {"training.learning_rate", "1.0e-06"}});
}

TEST_CASE("Axolotl's GRPO has its own defaults, and no limit on a row's length") {
  const std::string config =
      "base_model: a/b\nrl: grpo\nsequence_len: 512\nmicro_batch_size: 8\nspecial_tokens: {pad_token: x}\n"
      "trl: {use_data_producer: true, beta: 0.1, chat_template_kwargs: {enable_thinking: false}}\n";
  CHECK_THAT(check_import("a.yaml", config, {{"data.max_length", "auto"}, {"online.max_tokens", "256"}}),
             ContainsSubstring("multiplies the KL term") &&
                 ContainsSubstring("online.max_tokens: 256 there, 512 here") &&
                 !ContainsSubstring("online.samples"));
  const Scratch scratch;
  const foreign::Imported imported = foreign::import_config({scratch.write("a.yaml", config), "", ""});
  CHECK(imported.changes.empty());
  CHECK_THAT(imported.yaml,
             ContainsSubstring("template_arguments: {") && ContainsSubstring("enable_thinking"));
}

TEST_CASE("only a setting that changes what GRPO trains stops its import") {
  const auto changes = [](const std::string& line) {
    const Scratch scratch;
    return foreign::import_config(
               {scratch.write("a.yaml", "model_name_or_path: a/b\nnum_generations: 8\n" + line), "", ""})
        .changes.size();
  };
  CHECK(changes("save_steps: 0.05\nuse_bias_correction_kl: false\nuse_vllm: true") == 0);
  CHECK(changes("beta: 0.1\nuse_bias_correction_kl: true") == 0);
  CHECK(changes("beta: 0.1\nuse_bias_correction_kl: false") == 1);
  CHECK(changes("vllm_structured_outputs_regex: a+") == 1);
}

TEST_CASE("GKD is not taken for distillation, although their keys may be the same") {
  const Scratch scratch;
  CHECK_THROWS_WITH(
      foreign::import_config(
          {scratch.write("a.sh",
                         "python examples/gkd.py --model_name_or_path a/b --teacher_model_name_or_path a/c"),
           "", ""}),
      ContainsSubstring("whose settings prefopt does not translate"));
  CHECK_THROWS_WITH(
      foreign::import_config(
          {scratch.write("a.yaml",
                         "model_name_or_path: a/b\nteacher_model_name_or_path: a/c\noutput_dir: gkd-model"),
           "", ""}),
      ContainsSubstring("add --trainer"));
}

}  // namespace
}  // namespace prefopt::test
