// The import of the trainers other than TRL.

#include "support/imports.h"

namespace prefopt::test {
namespace {

TEST_CASE("open-instruct's launch script is read as a shell would, and nothing of it is run") {
  const std::string comments = check_import(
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
  CHECK_THAT(comments, ContainsSubstring("- seed ($(date +%s)): the file does not set that variable"));
  check_import("flags", "--dpo_beta 0.2\n--use_lora\n--compile_model false\n",
               {{"objective.algo", "dpo"},
                {"objective.beta", "0.2"},
                {"training.epochs", "2.0"},
                {"lora.rank", "64"}});
}

TEST_CASE("MaxText's eval_steps counts batches, and its eval_interval steps") {
  const std::string comments =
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
  CHECK_THAT(comments, ContainsSubstring("- eval_steps (2): it counts an evaluation's batches"));
  check_import("a.sh", "python3 -m maxtext.train_dpo dpo.yml dpo.dpo_beta=0.3 opt_type=sgd steps=7",
               {{"objective.beta", "0.3"}, {"training.optimizer", "sgd"}, {"training.max_steps", "7"}});
}

TEST_CASE("MaxText's train_dpo starts from dpo.yml, unless it is given another file") {
  const std::string script =
      "export MODEL=qwen3-4b\npython3 -m maxtext.trainers.post_train.dpo.train_dpo {} model_name=${{MODEL?}} "
      "steps=${{STEPS-7}} hf_path=${{DATA:?unset}}";
  const auto with_file = [&](const char* file) { return fmt::format(fmt::runtime(script), file); };
  for (const char* file : {"", "src/maxtext/configs/post_train/dpo.yml"}) {
    const std::string comments = check_import("a.sh", with_file(file),
                                              {{"model.path", "\"Qwen/Qwen3-4B\""},
                                               {"training.learning_rate", "5.0e-07"},
                                               {"training.max_grad_norm", "10.0"},
                                               {"data.max_length", "512"},
                                               {"training.batch_size", "2"},
                                               {"training.max_steps", "7"}});
    CHECK_THAT(comments, ContainsSubstring("hf_path (${DATA:?unset}): the file does not set"));
  }
  check_import("a.sh", with_file("base.yml"), {{"training.learning_rate", "3.0e-05"}});
}

TEST_CASE("Safe Synthesizer's privacy carries over, and what it rules out is listed") {
  const std::string comments = check_import("a.yaml", R"(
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
  CHECK_THAT(comments,
             ContainsSubstring("- data.train: ") && ContainsSubstring("- training.validation_ratio (0.1): "));
}

TEST_CASE("an Axolotl config keeps its objective, its columns and Axolotl's defaults") {
  const std::string comments = check_import(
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
  CHECK_THAT(comments,
             ContainsSubstring("read as Axolotl's") && ContainsSubstring("- chat_template (chatml)"));
  check_import("a.yml", "base_model: m\nrl: orpo\norpo_alpha: 0.3",
               {{"objective.algo", "orpo"}, {"objective.orpo_lambda", "0.3"}});
  check_import("a.yml", "base_model: m\nreward_model: true", {{"objective.algo", "reward"}});
  CHECK_THAT(check_import("a.yml", "base_model: m\ndatasets: [{path: a/b, type: completion}]",
                          {{"data.train_on", "all"}}),
             ContainsSubstring("rows of the type \"completion\"") && ContainsSubstring("- data.train:"));
}

TEST_CASE("Axolotl's other ways to state a batch, a prompt and a slice keep their meaning") {
  const std::string comments = check_import(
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
  CHECK_THAT(comments, ContainsSubstring("`system_prompt` is left out") &&
                           ContainsSubstring("`roles` is left out") &&
                           ContainsSubstring("warmup_steps (10): transformers' constant") &&
                           ContainsSubstring("resume_from_checkpoint (out/checkpoint-5): "));
  const Scratch scratch;
  const std::string cut =
      scratch.write("a.yml", "base_model: m\ndatasets: [{path: a.json, split: 'train[10:]', type: alpaca}]");
  CHECK_THAT(foreign::import_config({cut, "", ""}).comments, ContainsSubstring("does not slice"));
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
  CHECK_THAT(import("dataset: pictures").comments,
             ContainsSubstring("pictures has images") && ContainsSubstring("- data.train:"));
  CHECK_THAT(import("adapter_name_or_path: a,b").comments, ContainsSubstring("takes one adapter"));
  CHECK_THAT(import("dataset: other").comments, ContainsSubstring("dataset_info.json has no \"other\""));
}

}  // namespace
}  // namespace prefopt::test
