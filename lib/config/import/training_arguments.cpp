#include "config/import/training_arguments.h"

#include "base/text/unicode.h"
#include "config/import/common.h"

namespace prefopt::foreign {

namespace {

constexpr std::string_view kShardingKeys =
    "deepspeed deepspeed_config_file fsdp fsdp_version fsdp_config accelerate_config config_file";

/// Whether a setting of FSDP, DeepSpeed or Accelerate moves state to the host. `key` is its own key.
bool asks_to_offload(const std::string& key, const YAML::Node& value) {
  const bool names_it =
      key.find("offload") != std::string::npos && key.find("activation") == std::string::npos;
  if (!value.IsScalar()) {
    return std::any_of(value.begin(), value.end(), [&](const auto& item) {
      if (!value.IsMap()) return asks_to_offload(key, item);
      // DeepSpeed has `offload_optimizer: {device: cpu}`.
      return asks_to_offload(item.first.Scalar() == "device" ? key : item.first.Scalar(), item.second);
    });
  }
  const std::string word = to_lower(value.Scalar());
  if (names_it) return word == "cpu" || word == "nvme" || boolean().read(value) == true;
  return word.find("offload") != std::string::npos && word.find("no_offload") == std::string::npos;
}

}  // namespace

void lose_checkpoint(Translation& translation) {
  constexpr std::string_view kKey = "resume_from_checkpoint";
  if (const YAML::Node value = translation.take(kKey); !value.IsNull() && boolean().read(value) != false)
    translation.lose(
        kKey,
        "prefopt resumes only its own runs; to start from its weights, set model.path or model.adapter");
}

void ignore_warmup(Translation& translation) {
  for (const char* key : {"warmup_steps", "warmup_ratio"})
    translation.ignore(key, "transformers' constant schedule does not warm up; prefopt's would");
}

void import_schedule(Translation& translation) {
  import_positive(translation, "training.max_steps", "max_steps");
  translation.copy(
      {"num_train_epochs", "training.epochs", translation.config().training.max_steps ? "" : "3"});
  const double warmup = translation.real("warmup_steps", 0);
  if (!import_scheduler(translation, "lr_scheduler_type", "linear")) {
    ignore_warmup(translation);
  } else if (warmup > 0) {
    translation.set(warmup < 1 ? "training.warmup_ratio" : "training.warmup_steps", warmup, "warmup_steps");
  } else {
    translation.copy({"warmup_ratio", "training.warmup_ratio"});
  }
  const YAML::Node floor = translation.take("lr_scheduler_kwargs");
  const auto least = number_in(word_in(floor, "min_lr"));
  if (!word_in(floor, "min_lr_rate").empty()) {
    translation.set("training.min_lr_ratio", word_in(floor, "min_lr_rate"), "lr_scheduler_kwargs");
  } else if (least) {
    translation.set("training.min_lr_ratio",
                    *least / translation.config().training.learning_rate.value_or(1e-6),
                    "lr_scheduler_kwargs");
  } else if (floor.size() > 0) {
    translation.lose("lr_scheduler_kwargs", "prefopt takes only min_lr and min_lr_rate");
  }
  import_optimizer(translation, "optim");
}

void import_optimizer(Translation& translation, std::string_view names) {
  const std::string optimizer = translation.word(names, "adamw");
  // Other names with "adamw" in them, such as galore_adamw, are other algorithms.
  const bool is_paged = optimizer.starts_with("paged_adamw");
  const bool is_adamw = optimizer.starts_with("adamw") || optimizer.starts_with("ao_adamw") ||
                        optimizer == "optimi_adamw" || is_paged;
  const bool has_few_bits =
      optimizer.ends_with("8bit") || optimizer.ends_with("4bit") || optimizer.ends_with("fp8");
  translation.set("training.optimizer", !is_adamw ? optimizer : has_few_bits ? "adamw_8bit" : "adamw", names);
  if (is_adamw && optimizer.ends_with("4bit"))
    translation.note("prefopt keeps AdamW's moments in 8 bits, not in 4");
  if (is_paged)
    translation.note(
        "in place of paging, training.offload stays auto, which offloads the optimizer if memory is short");
}

void import_precision(Translation& translation, bool bf16_by_default) {
  if (translation.flag("use_cpu", false)) translation.set("training.device", "cpu", "use_cpu");
  if (translation.flag("fp16", false)) {
    translation.ignore("fp16", "prefopt computes in bf16 on a GPU, and in fp32 on a CPU");
  } else if (translation.word("bf16") != "auto" && !translation.flag("bf16", bf16_by_default)) {
    translation.set("training.precision", "fp32", "bf16");
  } else if (translation.has("bf16")) {
    translation.note("bf16: training.precision stays auto, which is bf16 on a GPU and fp32 on a CPU");
  }
  if (translation.word("dtype torch_dtype", "float32") != "float32")
    translation.note(
        "dtype: prefopt's trained weights are always float32, so no small update is rounded away");
}

std::string import_evaluation(Translation& translation) {
  std::string strategy =
      translation.take("eval_strategy evaluation_strategy", one_of({"no", "false", "steps", "epoch"}), "no");
  if (strategy == "steps") {
    translation.copy(
        {translation.has("eval_steps") ? "eval_steps" : "logging_steps", "output.eval_steps", "10"});
  } else {
    translation.ignore("eval_steps", "it is read only if eval_strategy is steps");
  }
  if (strategy == "epoch")
    translation.note("prefopt evaluates before and after training; set output.eval_steps for more");
  return strategy;
}

void import_best_model(Translation& translation) {
  constexpr std::string_view kMetric = "metric_for_best_model";
  if (!translation.flag("load_best_model_at_end", false)) return;
  std::string metric = translation.word(kMetric, "loss");
  if (!metric.starts_with("eval_")) metric = "eval_" + metric;
  translation.set("output.keep_best", metric == "eval_accuracy" ? "eval_rewards/accuracies" : metric,
                  translation.has(kMetric) ? kMetric : "load_best_model_at_end");
  if (translation.flag("greater_is_better", !metric.ends_with("loss")) == metric.ends_with("loss"))
    translation.lose("greater_is_better",
                     "here a loss is best when lowest, and any other metric when highest");
  translation.note("the best model is kept in the run's best/, and the run's own result stays the last");
}

void import_offload(Translation& translation) {
  for (const std::string& key :
       split_names(fmt::format("offload_optimizer offload_param {}", kShardingKeys))) {
    if (!translation.has(key) || !asks_to_offload(key, translation.settings.values.at(key))) continue;
    translation.take(key);
    translation.set("training.offload", "optimizer", key);
    translation.note(
        "prefopt offloads only the master weights and the moments; with training.offload=auto it does so "
        "only if "
        "the run would not fit otherwise");
    return;
  }
}

void import_sharding(Translation& translation) {
  constexpr auto kShardMarkers = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"none", "no_shard"},
      {"optimizer", "zero1 zero2 _z1 _z2 stage1 stage2 shard_grad_op"},
      {"full", "zero3 _z3 stage3 full_shard hybrid_shard fsdp"},
  });
  for (const std::string& key : split_names(kShardingKeys)) {
    if (!translation.has(key)) continue;
    const YAML::Node& value = translation.settings.values.at(key);
    // Any setting of FSDP turns it on, and then it shards all unless it says otherwise.
    std::string words = key.starts_with("fsdp") && boolean().read(value) != false ? "fsdp" : "";
    for (const std::string& word : words_of(value)) words += " " + to_lower(word);
    const auto is_there = [&](const std::string& marker) { return words.find(marker) != std::string::npos; };
    for (const auto& [shard, markers] : kShardMarkers) {
      if (std::ranges::none_of(split_names(markers), is_there)) continue;
      translation.take(key);
      translation.set("distributed.shard", shard, key);
      return;
    }
  }
}

}  // namespace prefopt::foreign
