#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/choices.h"

namespace prefopt {

// The values of a config. An empty optional stands for `auto` or `null`. Keys, defaults, ranges and help are
// declared in options/options.cpp.

struct ModelConfig {
  std::string path;
  std::string revision;
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  std::optional<std::string> adapter;
  std::optional<std::string> reference;
  bool random_weights{};
  std::optional<Quantize> quantization{};
  std::optional<std::string> teacher{};
  std::optional<std::string> teacher_system{};
  std::optional<Quantize> teacher_quantization{};

  [[nodiscard]] bool teaches_itself() const { return teacher == "self"; }
  /// The model that a run loads besides its own, if any: the reference or the teacher. It cannot have both.
  [[nodiscard]] std::optional<std::string> other() const {
    return teaches_itself() ? std::nullopt : teacher ? teacher : reference;
  }
  [[nodiscard]] const char* key_of_other() const { return teacher ? "model.teacher" : "model.reference"; }
};

struct LoraConfig {
  int64_t rank{};
  std::optional<double> alpha;
  std::vector<std::string> targets;  ///< empty for every projection of every layer
  bool rslora{};
  double dropout{};
  std::vector<std::string> modules_to_save{};
};

/// The role of a column in its row.
enum class Role : uint8_t {
  prompt,
  chosen,
  rejected,
  system,
  history,
  tools,
  a,
  b,
  winner,
  edit,
  completion,
  label,
  score,
  answers,
  scores,
  ranks,
  weight,
  margin,
};

/// The user's names for the columns. A role that is not named is recognised from the row.
struct Columns {
  /// The columns of each role. A name may be a dotted path. The texts of several are joined by newlines.
  std::map<Role, std::vector<std::string>> names;

  bool no_prompt = false;  ///< set by `[chosen, rejected]`: no prompt column is looked for
};

/// The values of a winner column, by what they mean.
struct WinnerValues {
  std::vector<std::string> a{};
  std::vector<std::string> b{};
  std::vector<std::string> tie{};

  [[nodiscard]] bool empty() const { return a.empty() && b.empty() && tie.empty(); }
};

/// The labels or scores that count as a thumbs-up and as a thumbs-down.
struct Thumbs {
  std::vector<std::string> up{};
  std::vector<std::string> down{};
  std::optional<double> at_least{};  ///< the lowest score of a thumbs-up
  std::optional<double> at_most{};   ///< the highest score of a thumbs-down; without it, all below `at_least`
  bool by_rank = false;  ///< a prompt's best score is up and its worst is down, whatever their values

  [[nodiscard]] bool has_scale() const { return at_least || !up.empty(); }
};

/// The values that a column must have for its row to be kept.
struct Condition {
  std::string column;
  std::vector<std::string> values{};  ///< any one of these; an empty text stands for a missing value
  bool excludes = false;              ///< whether the column must have none of `values`
  /// Each bound is a number or an ISO 8601 date.
  std::optional<std::string> at_least{};
  std::optional<std::string> at_most{};
};

/// Conditions that must all hold.
using Filter = std::vector<Condition>;

/// One part of the data: a file, a glob, a folder or a hub data set.
struct Source {
  std::string path;
  std::optional<std::string> subset{};
  std::optional<std::string> split{};
  std::optional<std::string> revision{};
  std::optional<Columns> columns{};      ///< overrides `data.columns`
  std::optional<WinnerValues> winner{};  ///< overrides `data.winner`
  std::optional<int64_t> rows{};
  std::optional<double> fraction{};
  std::optional<Filter> where{};   ///< adds to `data.where`
  std::optional<double> weight{};  ///< how many times an epoch takes its rows

  [[nodiscard]] bool is_on_hub() const { return path.starts_with("hf://"); }
};

struct DataConfig {
  /// The value of `max_length` that stands for `auto`.
  static constexpr int64_t kAutoLength = 0;

  std::vector<Source> train;
  std::vector<Source> eval;
  double eval_fraction{};
  Columns columns;
  WinnerValues winner;
  std::optional<TrainOn> train_on;
  std::optional<int64_t> max_rows;
  std::optional<bool> as_chat;
  SpecialTokens special_tokens{};
  std::string template_arguments;  ///< a JSON object
  std::vector<std::string> ignore_columns;
  Thumbs thumbs;
  int64_t max_length{};
  std::optional<int64_t> max_prompt_length;
  bool shuffle{};
  bool group_by_prompt{};
  OnBadRow on_bad_row{};
  Filter where;
  bool deduplicate{};
  std::optional<std::string> split_by;
};

struct ObjectiveConfig {
  std::optional<Algo> algo;
  std::optional<double> beta;
  double label_smoothing{};
  double orpo_lambda{};
  double simpo_gamma{};
  double desirable_weight{};
  double undesirable_weight{};
  double center_rewards{};
  double sft_weight{};
  std::optional<bool> prompt_loss;
  double epsilon{};
  std::optional<double> epsilon_high;
  LossType loss_type{};
  Importance importance{};
  ScaleRewards scale_rewards{};
  std::optional<bool> on_policy{};
  std::optional<double> divergence{};
  double temperature{};
};

struct TrainingConfig {
  std::optional<int64_t> batch_size;
  std::optional<int64_t> gradient_accumulation_steps;
  std::optional<int64_t> effective_batch_size;
  std::optional<int64_t> micro_batch_tokens;
  double epochs{};
  std::optional<int64_t> max_steps;
  OptimizerKind optimizer{};
  double adam_beta1{};
  double adam_beta2{};
  double adam_epsilon{};
  std::optional<double> learning_rate;
  LrScheduler lr_scheduler{};
  double warmup_ratio{};
  std::optional<int64_t> warmup_steps;
  double min_lr_ratio{};
  double weight_decay{};
  std::optional<double> max_grad_norm;
  int64_t seed{};
  std::optional<Device> device;
  std::optional<Precision> precision;
  std::optional<int64_t> threads;
  std::optional<int64_t> memory_limit;  ///< in bytes
  std::optional<Offload> offload;
  std::optional<double> gradient_checkpointing;  ///< the fraction of layers to recompute
  bool share_prefix{};
  bool fused_kernels{};
  bool compile_model{};
  std::optional<Padding> padding;
  bool pad_across_ranks{};
  std::optional<int64_t> early_stopping{};
};

/// The judge of a model's answers: a reward model, a command, a chat endpoint or a checker.
struct JudgeConfig {
  static constexpr double kDefaultTimeout = 600;

  /// Whether a score of 1 or more means that the answer is right.
  [[nodiscard]] bool can_pass() const { return (check || command) && weight.value_or(1) > 0; }

  std::optional<std::string> model{};  ///< the reward model, or with `url` the endpoint's name for its model
  std::optional<std::vector<std::string>> command{};
  std::optional<std::string> url{};
  std::optional<std::string> criteria{};
  std::optional<int64_t> parallel{};
  std::optional<double> timeout_seconds{};
  std::optional<CheckKind> check{};
  std::optional<std::string> column{};
  std::optional<std::string> pattern{};
  std::optional<double> weight{};
  std::optional<std::string> name{};
};

/// An MCP server, whose tools the model may call.
struct ToolsConfig {
  static constexpr double kDefaultTimeout = 30;
  static constexpr int64_t kDefaultResultBytes = 4096;

  std::optional<std::vector<std::string>> command{};
  std::optional<bool> per_episode{};
  std::optional<int64_t> parallel{};
  std::optional<double> timeout_seconds{};
  std::optional<int64_t> max_result_bytes{};
};

struct OnlineConfig {
  /// Whether every judge is an endpoint, which only compares a prompt's answers with each other.
  [[nodiscard]] bool has_only_relative_judges() const {
    return std::ranges::all_of(judge, [](const JudgeConfig& each) { return each.url.has_value(); });
  }

  std::vector<JudgeConfig> judge;
  int64_t samples{};
  int64_t rounds{};
  int64_t max_tokens{};
  double temperature{};
  ScheduleSpan schedule{};
  int64_t reuse{};
  std::optional<int64_t> eval_samples;
  std::optional<int64_t> patience;
  std::optional<ToolsConfig> tools;
  int64_t max_turns{};
};

struct PrivacyConfig {
  std::optional<bool> dp_enabled;  ///< empty if the config does not state it
  std::optional<double> epsilon;
  std::optional<double> noise_multiplier;
  std::optional<double> delta;
  double per_sample_max_grad_norm{};
  std::optional<std::string> unit_column;
  std::optional<int64_t> insecure_seed;

  [[nodiscard]] bool is_enabled() const { return dp_enabled.value_or(false); }
  /// Whether everything that ε does not cover must stay out of the run's folder and the log.
  [[nodiscard]] bool hides_data() const { return is_enabled() && !insecure_seed; }
};

struct DistributedConfig {
  std::optional<int64_t> processes;
  std::optional<Shard> shard;
  double timeout_seconds{};
};

struct OutputConfig {
  std::string dir;
  bool overwrite{};
  int64_t log_steps{};
  std::optional<int64_t> eval_steps;
  std::optional<int64_t> save_steps;
  int64_t keep_checkpoints{};
  std::optional<Dtype> dtype;
  std::vector<std::string> sample_prompts;
  int64_t sample_max_tokens{};
  int64_t check_prompts{};
  std::optional<std::string> keep_best{};
  std::optional<std::string> mlflow{};
  std::string mlflow_experiment{};
  bool save_rollouts{};
};

struct Config {
  ModelConfig model;
  LoraConfig lora;
  DataConfig data;
  ObjectiveConfig objective;
  TrainingConfig training;
  OnlineConfig online;
  PrivacyConfig privacy;
  DistributedConfig distributed;
  OutputConfig output;

  [[nodiscard]] bool trains_adapter() const { return lora.rank > 0 || model.adapter; }
  [[nodiscard]] bool keeps_best() const { return output.keep_best || training.early_stopping; }
  /// Whether the run trains on the model's own answers.
  [[nodiscard]] bool is_online() const {
    return !online.judge.empty() || objective.on_policy.value_or(false);
  }
};

}  // namespace prefopt
