// What `import` does for every trainer.

#include "base/random.h"
#include "config/import/dialect.h"
#include "support/imports.h"

namespace prefopt::test {
namespace {

TEST_CASE("what a file leaves in doubt is said, and not guessed") {
  CHECK_THAT(check_import("a.sh",
                          "R=1\nR=2\ntrl dpo --config a.yaml --learning_rate $R "
                          "--gradient_accumulation_steps $((8/$N)) --num_processes 8",
                          {{"training.effective_batch_size", "null"}, {"training.batch_size", "auto"}}),
             ContainsSubstring("- a.yaml, which the command names") &&
                 ContainsSubstring("R has the last value") &&
                 ContainsSubstring("- training.effective_batch_size: the rows"));
  CHECK_THAT(check_import("dpo.yaml", "beta: 0.2\npacking: false\ndataset_mixer: {a/b: 0.0, c/d: 2}",
                          {{"objective.algo", "dpo"},
                           {"data.train", R"({path: "hf://datasets/c/d", split: "train"})"}}),
             ContainsSubstring("a/b has a share of 0") && ContainsSubstring("c/d has a share of 2"));
  check_import("a.yaml", "tokenizer_path: assets/tokenizer.gemma\nsteps: 1", {{"model.tokenizer", "null"}});
}

TEST_CASE("any values under their keys give a config that loads, and text stays in its value or comment") {
  const Strings values{
      "0",    "-1", "0.5",      "3",      "1e300",         "true", "null",
      "auto", "[]", "[a, [b]]", "{a: 1}", "[{path: a/b}]", "a/b",  R"("x\nlora:\r  rank: 7 #\u2028")"};
  const Scratch scratch;
  Random random(3, 0);
  for (const foreign::Dialect& dialect : foreign::dialects()) {
    for (int round = 0; round < 60; ++round) {
      std::string content = "learning_rate: 1\ntraining.lora_r: 2\n\"x\\nlora:\\r\\trank:\\t7\": 1\n";
      for (const auto rules : {dialect.copied, dialect.converted}) {
        for (const foreign::Rule& rule : rules) {
          const std::string key = foreign::split_names(rule.theirs)[0];
          const bool may_be_refused = key == "rl" || key == "stage";
          if (random.below(3) == 0 && key != "learning_rate" && key != "training.lora_r" && !may_be_refused)
            content += fmt::format("{}: {}\n", key, values[random.below(values.size())]);
        }
      }
      CAPTURE(content);
      const std::string yaml =
          foreign::import_config({scratch.write("dpo.yaml", content), std::string(dialect.id), ""}).yaml;
      CAPTURE(yaml);
      CHECK(
          load_config(scratch.write("ours.yaml", yaml), with_required({"model.path=m", "data.train=d"}, yaml))
              .lora.rank != 7);
    }
  }
}

TEST_CASE("other trainers' low-bit optimizers and offloading carry over") {
  for (const auto& [theirs, ours] : Values{{"adamw_bnb_8bit", "adamw_8bit"},
                                           {"adamw_8bit", "adamw_8bit"},
                                           {"adamw_torch_8bit", "adamw_8bit"},
                                           {"adamw_torch_4bit", "adamw_8bit"},
                                           {"paged_adamw_8bit", "adamw_8bit"},
                                           {"paged_adamw_32bit", "adamw"},
                                           {"ao_adamw_fp8", "adamw_8bit"},
                                           {"optimi_adamw", "adamw"},
                                           {"adamw_torch_fused", "adamw"}}) {
    const Values expected{{"training.optimizer", ours}, {"training.offload", "auto"}};
    check_import("a.yaml", "dataset_text_field: text\noptim: " + theirs, expected, "sft");
    check_import("a.yml", "base_model: m\nsequence_len: 9\noptimizer: " + theirs, expected);
  }
  for (const std::string other : {"galore_adamw_8bit", "schedule_free_adamw", "lion_8bit"}) {
    CHECK_THAT(check_import("a.yml", "base_model: m\nsequence_len: 9\noptimizer: " + other, {}),
               ContainsSubstring("- optimizer (" + other));
  }
  for (const auto& [setting, offload] : Values{
           {"deepspeed: deepspeed_configs/zero3_bf16_cpuoffload_all.json", "optimizer"},
           {"deepspeed: configs/stage3_no_offloading.conf", "auto"},
           {"deepspeed: {zero_optimization: {stage: 2, offload_optimizer: {device: cpu}}}", "optimizer"},
           {"deepspeed: {zero_optimization: {stage: 2, offload_optimizer: {device: none, pin_memory: true}}}",
            "auto"},
           {"fsdp: [full_shard, offload]", "optimizer"},
           {"fsdp_config: {fsdp_offload_params: true}", "optimizer"},
           {"fsdp_config: {offload_params: false, activation_offloading: true}", "auto"}}) {
    CAPTURE(setting);
    check_import("a.yml", "base_model: m\nsequence_len: 9\n" + setting, {{"training.offload", offload}});
  }
  check_import("a.sh",
               "python open_instruct/dpo.py --use_8bit_optimizer --offload_optimizer true --zero_stage 3",
               {{"training.optimizer", "adamw_8bit"},
                {"training.offload", "optimizer"},
                {"distributed.shard", "full"}});
}

TEST_CASE("an imported config holds no secret of the original") {
  const Scratch scratch;
  const auto [name, content] = GENERATE(
      std::pair{"a.yml", "base_model: m\nmlflow_tracking_uri: https://bob:hunter2@host\nhf_token: hunter2"},
      std::pair{"a.yml", "model_name_or_path: m\ncutoff_len: 9\nhf_hub_token: hunter2\nMY_API_KEY: hunter2"},
      std::pair{
          "a.sh",
          "export HF_TOKEN=hunter2\npython dpo.py --model_name_or_path m --beta 0.1 --token $HF_TOKEN"});
  CHECK_THAT(foreign::import_config({scratch.write(name, content), "", ""}).yaml,
             ContainsSubstring("(hidden)") && !ContainsSubstring("hunter2"));
}

TEST_CASE("import refuses what is no trainer's config") {
  const Scratch scratch;
  const auto [content, message] = GENERATE(table<std::string, std::string>(
      {{"", "has no settings"},
       {"colour: red", "no setting that prefopt knows"},
       {"model: {path: a}", "a prefopt config already"},
       {"base_model: a/b\nrl: gdpo", "trains with gdpo, which prefopt does not have"},
       {"model_name_or_path: a/b\nnum_generations: 2\noutput_dir: out/rloo",
        "does not tell which of TRL's trainers"},
       {"model_name_or_path: a/b\nfinetuning_type: freeze", "choose lora or full"},
       {"model_name_or_path: a/b\nstage: ppo\ncutoff_len: 9", "trains with ppo"},
       {"model: a/b\ncutoff_len: 9\npeft_config: {r: 4}", "LLaMA-Factory v1's key peft_config"},
       {"learning_rate: 1e-6\nnetwork: a\nrounds: 3\ntemperature: 2", "3 of the 4 settings"},
       {"beta: [1", "a:1: not valid YAML"},
       {"x --beta 'a", "quote is not closed"},
       {"python open_instruct/grpo_fast.py --beta 1", "does not translate"}}));
  const std::string path = scratch.write("a", content);
  CHECK_THAT(refusal([&] { foreign::import_config({path, "", ""}); }), ContainsSubstring(message));
}

TEST_CASE("another trainer's key in a prefopt config is told its name here") {
  const auto [key, ours] = GENERATE(
      table<std::string, std::string>({{"model_name_or_path", "model.path"},
                                       {"training.num_train_epochs", "training.epochs"},
                                       {"data.max_seq_length", "data.max_length"},
                                       {"objective.dpo_beta", "objective.beta"},
                                       {"train_data_columns", "data.columns"},
                                       {"training.lora_r", "lora.rank"},
                                       {"dataset_mixer.a/b", "data.train"},
                                       {"orpo_lambda", "objective.orpo_lambda"},
                                       {"training.num_input_records_to_sample", "training.epochs"}}));
  CHECK_THAT(refusal([wanted = key] { find_option(wanted); }), ContainsSubstring(" is " + ours));
}

TEST_CASE("every rule names a key of ours") {
  for (const foreign::Dialect& dialect : foreign::dialects()) {
    for (const foreign::Rule& rule : dialect.converted) CHECK_NOTHROW(find_option(std::string(rule.ours)));
  }
}

}  // namespace
}  // namespace prefopt::test
