#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace prefopt {

// The values of a config. Keys, defaults, ranges and help are declared in options.cpp. An empty optional
// stands for `auto` or `null`.

struct ModelConfig {
  std::string path;
  std::string revision;
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  bool random_weights{};
};

/// The user's names for the columns; an empty one is recognised from the row.
struct Columns {
  std::string prompt;
  std::string chosen;
  std::string rejected;
  std::string system;
  bool no_prompt = false;  ///< the form `[chosen, rejected]`: a prompt column is not even looked for
};

struct DataConfig {
  std::vector<std::string> train;
  std::vector<std::string> eval;
  double eval_fraction{};
  Columns columns;
  std::optional<int64_t> max_rows;
  int64_t max_length{};
  std::optional<int64_t> max_prompt_length;
  bool shuffle{};
  std::string on_bad_row;
};

struct ObjectiveConfig {
  std::string algo;
  std::optional<double> beta;
  double label_smoothing{};
  double orpo_lambda{};
  std::optional<bool> prompt_loss;

  [[nodiscard]] bool needs_pairs() const { return algo != "sft"; }
};

struct TrainingConfig {
  std::optional<int64_t> batch_size;
  std::optional<int64_t> gradient_accumulation_steps;
  std::optional<int64_t> effective_batch_size;
  std::optional<int64_t> micro_batch_tokens;
  double epochs{};
  std::optional<int64_t> max_steps;
  std::string optimizer;
  double adam_beta1{};
  double adam_beta2{};
  double adam_epsilon{};
  std::optional<double> learning_rate;
  std::string lr_scheduler;
  double warmup_ratio{};
  std::optional<int64_t> warmup_steps;
  double min_lr_ratio{};
  double weight_decay{};
  std::optional<double> max_grad_norm;
  int64_t seed{};
  std::string device;
  std::string precision;
  std::optional<int64_t> threads;
  std::optional<double> gradient_checkpointing;  ///< the fraction of layers to recompute
  bool share_prefix{};
  bool fused_kernels{};
  bool compile_model{};
  std::string padding;
};

struct OutputConfig {
  std::string dir;
  bool overwrite{};
  int64_t log_steps{};
  std::optional<int64_t> eval_steps;
  std::string dtype;
};

struct Config {
  ModelConfig model;
  DataConfig data;
  ObjectiveConfig objective;
  TrainingConfig training;
  OutputConfig output;
};

}  // namespace prefopt
