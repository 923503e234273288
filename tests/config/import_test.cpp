#include "config/import/import.h"

#include "base/random.h"
#include "config/import/dialect.h"
#include "config/options/config_file.h"
#include "config/options/options.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

using Strings = std::vector<std::string>;
using Values = std::map<std::string, std::string>;

/// Adds a judge or a teacher to `overrides`, if the comments of an imported config ask for one.
Strings with_required(Strings overrides, const std::string& yaml) {
  if (yaml.find("# - online.judge: ") != std::string::npos)
    overrides.emplace_back("online.judge={check: json}");
  if (yaml.find("# - model.teacher: ") != std::string::npos) overrides.emplace_back("model.teacher=t");
  return overrides;
}

/// Imports a file, loads the result, and checks those values. Returns the remarks.
std::string check_import(const std::string& name, const std::string& content, const Values& expected,
                         const std::string& trainer = "") {
  const Scratch scratch;
  const foreign::Imported imported = foreign::import_config({scratch.write(name, content), "", trainer});
  CAPTURE(imported.yaml);
  Strings missing;
  if (!expected.contains("model.path")) missing.emplace_back("model.path=m");
  if (!expected.contains("data.train")) missing.emplace_back("data.train=d");

  const Config config =
      load_config(scratch.write("ours.yaml", imported.yaml), with_required(missing, imported.yaml));
  for (const auto& entry : expected) {
    CAPTURE(entry.first);
    CHECK(find_option(entry.first).write(config) == entry.second);
  }
  return imported.remarks;
}

TEST_CASE("a TRL config keeps TRL's defaults and meanings") {
  const std::string remarks =
      check_import("a.yaml", R"(
model_name_or_path: org/model
dataset_name: org/set
dataset_train_split: train_prefs
eval_strategy: steps
eval_steps: 50
loss_type: [sigmoid_norm, sft]
loss_weights: [1.0, 0.25]
use_peft: true
lora_dropout: 0.05
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
warmup_steps: 0.1
max_steps: -1
use_dora: true
load_in_8bit: false
report_to: wandb
)",
                   {{"model.path", "\"org/model\""},
                    {"data.train", R"({path: "hf://datasets/org/set", split: "train_prefs"})"},
                    {"data.eval", R"({path: "hf://datasets/org/set", split: "test"})"},
                    {"output.eval_steps", "50"},
                    {"objective.algo", "dpo_norm"},
                    {"objective.beta", "0.1"},
                    {"objective.sft_weight", "0.25"},
                    {"lora.rank", "16"},
                    {"lora.alpha", "32.0"},
                    {"lora.targets", R"(["q_proj", "v_proj"])"},
                    {"lora.dropout", "0.0"},
                    {"training.learning_rate", "1.0e-06"},
                    {"training.epochs", "3.0"},
                    {"training.warmup_ratio", "0.1"},
                    {"training.batch_size", "2"},
                    {"training.gradient_accumulation_steps", "4"},
                    {"training.max_steps", "null"}});
  for (const char* part :
       {"as TRL's", "- use_dora (true): prefopt has no such", "- lora_dropout (0.05): TRL's disable_dropout",
        "- training.epochs: 3.0 there, 1.0 here", "infrastructure: report_to", "lacks them: load_in_8bit"})
    CHECK_THAT(remarks, ContainsSubstring(part));
}

TEST_CASE("TRL's beta and NLL are read by its trainer") {
  const Values orpo{{"objective.algo", "orpo"}, {"objective.orpo_lambda", "0.3"}, {"objective.beta", "auto"}};
  CHECK_THAT(check_import("my-orpo.yaml", "beta: 0.3", orpo), ContainsSubstring("objective.orpo_lambda"));
  check_import("a.yaml", "beta: 0.3", orpo, "orpo");
  CHECK_THAT(refusal([] { check_import("a.yaml", "beta: 0.3", {}); }), ContainsSubstring("add --trainer"));
  check_import("a.yaml", "beta: 0.3\noutput_dir: sft-then-dpo",
               {{"objective.algo", "dpo"}, {"objective.beta", "0.3"}});
  check_import("a.yaml", "loss_type: simpo\nmax_length: 9",
               {{"objective.algo", "simpo"}, {"objective.beta", "0.1"}, {"objective.sft_weight", "1.0"}});
  check_import("a.yaml", "cpo_alpha: 1.5", {{"objective.algo", "cpo"}, {"objective.sft_weight", "0.5"}});
  check_import(
      "a.sh", "trl sft --lr-scheduler-type constant --warmup_steps 9",
      {{"objective.algo", "sft"}, {"training.learning_rate", "2.0e-05"}, {"training.warmup_steps", "null"}});
  check_import("dpo.yaml",
               "dataset_mixer: {a/b: 0.5}\ndataset_splits: [train_prefs, test_prefs]\nmax_prompt_length: 64",
               {{"data.train", R"({path: "hf://datasets/a/b", split: "train_prefs", fraction: 0.5})"},
                {"data.eval", R"({path: "hf://datasets/a/b", split: "test_prefs"})"}});
}

TEST_CASE("open-instruct's launch script is read as a shell would, and nothing of it is run") {
  const std::string remarks = check_import(
      "a.sh", R"sh(#!/bin/bash
MODEL="org/my model" # a comment
export RATE=${1:-5e-7}
python mason.py --cluster a/b --num_nodes 2 --gpus 8 -- accelerate launch --num_processes 8 \
  open_instruct/dpo_tune_cache.py --model_name_or_path "$MODEL" \
  --mixer_list a/b 1.0 c/d 1 rows.jsonl 0.5 \
  --loss_type simpo --beta 2.0 --learning_rate=${RATE} --max_seq_length 4096 \
  --per_device_train_batch_size 1 --gradient_accumulation_steps 4 \
  --compile_model --seed $(date +%s) --use_lora false --with_tracking > log 2>&1
)sh",
      {{"model.path", "\"org/my model\""},
       {"data.train",
        R"([{path: "hf://datasets/a/b", split: "train"}, {path: "hf://datasets/c/d", split: "train", rows: 1}, )"
        R"({path: "rows.jsonl", fraction: 0.5}])"},
       {"objective.simpo_gamma", "0.6"},
       {"training.learning_rate", "5.0e-07"},
       {"data.max_length", "4096"},
       {"training.effective_batch_size", "64"},
       {"training.compile_model", "true"},
       {"training.max_grad_norm", "0.0"},
       {"training.warmup_ratio", "0.1"},
       {"training.seed", "42"},
       {"lora.rank", "0"}});
  CHECK_THAT(remarks, ContainsSubstring("- seed ($(date +%s)): the file does not set that variable"));
  check_import("flags", "--dpo_beta 0.2\n--use_lora\n--compile_model false\n",
               {{"objective.algo", "dpo"},
                {"objective.beta", "0.2"},
                {"training.epochs", "2.0"},
                {"lora.rank", "64"}});
}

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

TEST_CASE("MaxText's eval_steps counts batches, and its eval_interval steps") {
  const std::string remarks =
      check_import("a.yml", R"(
base_config: base.yml
use_dpo: true
dpo: {algo: orpo, orpo_lambda: 0.4, dpo_beta: 0.1}
model_name: qwen3-0.6b
hf_path: Anthropic/hh-rlhf
hf_eval_split: test
train_data_columns: ['chosen', 'rejected']
per_device_batch_size: 2.0
steps: 1_000
eval_interval: 5
eval_steps: 2
)",
                   {{"model.path", "\"Qwen/Qwen3-0.6B\""},
                    {"objective.algo", "orpo"},
                    {"objective.orpo_lambda", "0.4"},
                    {"data.train", R"({path: "hf://datasets/Anthropic/hh-rlhf", split: "train"})"},
                    {"data.columns", R"(["chosen", "rejected"])"},
                    {"output.eval_steps", "5"},
                    {"training.max_steps", "1000"},
                    {"training.adam_beta2", "0.95"},
                    {"training.batch_size", "2"},
                    {"training.lr_scheduler", "cosine"},
                    {"training.min_lr_ratio", "0.1"}});
  CHECK_THAT(remarks, ContainsSubstring("- eval_steps (2): it counts an evaluation's batches"));
  check_import("a.sh", "python3 -m maxtext.train_dpo dpo.yml dpo.dpo_beta=0.3 opt_type=sgd steps=7",
               {{"objective.beta", "0.3"}, {"training.optimizer", "sgd"}, {"training.max_steps", "7"}});
}

TEST_CASE("MaxText's train_dpo starts from dpo.yml, unless it is given another file") {
  const std::string script =
      "export MODEL=qwen3-4b\npython3 -m maxtext.trainers.post_train.dpo.train_dpo {} model_name=${{MODEL?}} "
      "steps=${{STEPS-7}} hf_path=${{DATA:?unset}}";
  const auto with_file = [&](const char* file) { return fmt::format(fmt::runtime(script), file); };
  for (const char* file : {"", "src/maxtext/configs/post_train/dpo.yml"}) {
    const std::string remarks = check_import("a.sh", with_file(file),
                                             {{"model.path", "\"Qwen/Qwen3-4B\""},
                                              {"training.learning_rate", "5.0e-07"},
                                              {"training.max_grad_norm", "10.0"},
                                              {"data.max_length", "512"},
                                              {"training.batch_size", "2"},
                                              {"training.max_steps", "7"}});
    CHECK_THAT(remarks, ContainsSubstring("hf_path (${DATA:?unset}): the file does not set"));
  }
  check_import("a.sh", with_file("base.yml"), {{"training.learning_rate", "3.0e-05"}});
}

TEST_CASE("Safe Synthesizer's privacy carries over, and what it rules out is listed") {
  const std::string remarks = check_import("a.yaml", R"(
data: {group_training_examples_by: user}
training: {lora_r: 16, lora_alpha_over_r: 2, batch_size: 8, learning_rate: auto, validation_ratio: 0.1}
privacy: {dp_enabled: true, epsilon: 4, delta: auto}
)",
                                           {{"model.path", "\"HuggingFaceTB/SmolLM3-3B\""},
                                            {"lora.alpha", "32.0"},
                                            {"lora.rslora", "true"},
                                            {"training.effective_batch_size", "64"},
                                            {"training.learning_rate", "0.0005"},
                                            {"privacy.dp_enabled", "true"},
                                            {"privacy.epsilon", "4.0"},
                                            {"privacy.unit_column", "\"user\""},
                                            {"data.eval_fraction", "0.0"}});
  CHECK_THAT(remarks,
             ContainsSubstring("- data.train: ") && ContainsSubstring("- training.validation_ratio (0.1): "));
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

TEST_CASE("TRL's keys for 4 bits, KTO, reward models, all turns, ZeRO-3 and the best model carry over") {
  check_import("a.yaml",
               "use_peft: true\nload_in_4bit: true\ndesirable_weight: 2\ndeepspeed: ds_z3_config.json",
               {{"objective.algo", "kto"},
                {"objective.desirable_weight", "2.0"},
                {"model.quantization", "nf4"},
                {"distributed.shard", "full"}});
  check_import("reward.yaml",
               "dataset_name: a/b\neval_strategy: steps\nload_best_model_at_end: true\nfsdp: shard_grad_op",
               {{"objective.algo", "reward"},
                {"training.learning_rate", "0.0001"},
                {"output.keep_best", "\"eval_loss\""},
                {"distributed.shard", "optimizer"}});
  check_import("a.yaml", "assistant_only_loss: true\nseed: 1",
               {{"objective.algo", "sft"}, {"data.train_on", "auto"}});
  check_import("a.sh", "python open_instruct/dpo.py --use_lora --use_qlora --zero_stage 3",
               {{"model.quantization", "nf4"}, {"distributed.shard", "full"}});
  check_import("a.yaml", "training: {lora_alpha_over_r: 1, quantize_model: true, quantization_bits: 4}",
               {{"model.quantization", "nf4"}});
}

TEST_CASE("GRPO's and distillation's settings carry over, with a step counted in prompts") {
  const std::string remarks = check_import("a.yaml", R"(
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
  CHECK_THAT(remarks, ContainsSubstring("- online.judge:") && ContainsSubstring("- top_p (0.9)") &&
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

TEST_CASE("an Axolotl config keeps its objective, its columns and Axolotl's defaults") {
  const std::string remarks = check_import(
      "a.yml", R"(
base_model: org/model
rl: simpo
rl_beta: 2.5
adapter: qlora
load_in_4bit: true
lora_r: 16
lora_alpha: 8
lora_dropout: 0.1
lora_target_linear: true
chat_template: chatml
datasets:
  - {path: org/set, split: "train[:20%]", type: chat_template.default, field_messages: talk, field_chosen: good}
  - {path: rows.jsonl, type: chatml.intel}
val_set_size: 0.1
micro_batch_size: 2
optimizer: paged_adamw_8bit
bf16: auto
fsdp_config: {offload_params: false}
wandb_project:
)",
      {{"model.path", "\"org/model\""},
       {"objective.algo", "simpo"},
       {"objective.beta", "2.5"},
       {"objective.sft_weight", "1.0"},
       {"model.quantization", "nf4"},
       {"lora.rank", "16"},
       {"lora.alpha", "8.0"},
       {"lora.dropout", "0.0"},
       {"data.train",
        R"([{path: "hf://datasets/org/set", split: "train", columns: {prompt: "talk", chosen: "good"}, fraction: 0.2}, )"
        R"({path: "rows.jsonl", columns: {prompt: "question"}}])"},
       {"data.as_chat", "true"},
       {"data.max_length", "512"},
       {"data.eval_fraction", "0.1"},
       {"training.batch_size", "2"},
       {"training.lr_scheduler", "cosine"},
       {"training.warmup_ratio", "0.03"},
       {"distributed.shard", "full"}});
  CHECK_THAT(remarks,
             ContainsSubstring("read as Axolotl's") && ContainsSubstring("- chat_template (chatml)"));
  check_import("a.yml", "base_model: m\nrl: orpo\norpo_alpha: 0.3",
               {{"objective.algo", "orpo"}, {"objective.orpo_lambda", "0.3"}});
  check_import("a.yml", "base_model: m\nreward_model: true", {{"objective.algo", "reward"}});
  CHECK_THAT(check_import("a.yml", "base_model: m\ndatasets: [{path: a/b, type: completion}]",
                          {{"data.train_on", "all"}}),
             ContainsSubstring("rows of the type \"completion\"") && ContainsSubstring("- data.train:"));
}

TEST_CASE("Axolotl's other ways to state a batch, a prompt and a slice keep their meaning") {
  const std::string remarks = check_import(
      "a.yml", R"(
base_model: m
batch_size: 32
micro_batch_size: 2
lr_scheduler: constant
warmup_steps: 10
resume_from_checkpoint: out/checkpoint-5
fsdp_config: {fsdp_sharding_strategy: NO_SHARD}
datasets:
  - {path: a.jsonl, type: {field_instruction: q, field_input: more, field_output: a, system_prompt: Hi}}
  - {path: org/set, data_files: {train: b.jsonl}, split: "train[:10%]", type: chat_template, roles: {user: [me]}}
)",
      {{"training.gradient_accumulation_steps", "16"},
       {"distributed.shard", "none"},
       {"data.train", R"([{path: "a.jsonl", columns: {prompt: ["q", "more"], completion: "a"}}, )"
                      R"({path: "hf://datasets/org/set/b.jsonl", fraction: 0.1}])"}});
  CHECK_THAT(remarks, ContainsSubstring("`system_prompt` is left out") &&
                          ContainsSubstring("`roles` is left out") &&
                          ContainsSubstring("warmup_steps (10): transformers' constant") &&
                          ContainsSubstring("resume_from_checkpoint (out/checkpoint-5): "));
  const Scratch scratch;
  const std::string cut =
      scratch.write("a.yml", "base_model: m\ndatasets: [{path: a.json, split: 'train[10:]', type: alpaca}]");
  CHECK_THAT(foreign::import_config({cut, "", ""}).remarks, ContainsSubstring("does not slice"));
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

TEST_CASE("a LLaMA-Factory config finds its data sets in a dataset_info.json above it") {
  const Scratch scratch;
  const fs::path info = scratch.write("data/dataset_info.json", R"({
    "local": {"file_name": "a.json", "formatting": "sharegpt", "ranking": true, "columns": {"messages": "conversations", "chosen": "c", "rejected": "r"}},
    "remote": {"hf_hub_url": "org/set", "subset": "en", "ranking": true, "columns": {"prompt": "q", "query": "more"}},
    "pictures": {"file_name": "b.json", "columns": {"images": "images"}}})");
  const auto import = [&](const std::string& more) {
    return foreign::import_config(
        {scratch.write("examples/a.yaml", "model_name_or_path: m\nfinetuning_type: lora\n" + more), "", ""});
  };
  const Config config = load_config(
      scratch.write("ours.yaml", import("stage: dpo\npref_loss: orpo\npref_beta: 0.2\ndataset: local, "
                                        "remote\nlora_target: q_proj,v_proj\nquantization_bit: 4")
                                     .yaml));
  const Values expected{
      {"objective.algo", "orpo"},
      {"objective.orpo_lambda", "0.2"},
      {"objective.prompt_loss", "false"},
      {"lora.rank", "8"},
      {"lora.alpha", "16.0"},
      {"lora.targets", R"(["q_proj", "v_proj"])"},
      {"model.quantization", "nf4"},
      {"data.max_length", "2048"},
      {"training.learning_rate", "5.0e-05"},
      {"training.epochs", "3.0"},
      {"data.train",
       fmt::format(
           R"([{{path: "{}/a.json", columns: {{chosen: "c", rejected: "r"}}}}, )"
           R"({{path: "hf://datasets/org/set", subset: "en", split: "train", columns: {{prompt: ["q", "more"]}}}}])",
           info.parent_path().string())}};
  for (const auto& [key, value] : expected) CHECK(find_option(key).write(config) == value);
  CHECK_THAT(import("dataset: pictures").remarks,
             ContainsSubstring("pictures has images") && ContainsSubstring("- data.train:"));
  CHECK_THAT(import("adapter_name_or_path: a,b").remarks, ContainsSubstring("takes one adapter"));
  CHECK_THAT(import("dataset: other").remarks, ContainsSubstring("dataset_info.json has no \"other\""));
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
