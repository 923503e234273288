// The import of TRL's trainers that do not sample.

#include "support/imports.h"

namespace prefopt::test {
namespace {

TEST_CASE("a TRL config keeps TRL's defaults and meanings") {
  const std::string comments =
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
    CHECK_THAT(comments, ContainsSubstring(part));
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

}  // namespace
}  // namespace prefopt::test
