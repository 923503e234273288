#include "config/options/options.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/text/spelling.h"
#include "base/text/unicode.h"
#include "config/import/dialect.h"
#include "config/options/data_types.h"
#include "config/options/online_types.h"
#include "config/options/value_types.h"

namespace prefopt {
namespace {

constexpr auto kIncidental = Option::Effect::incidental;
constexpr Range kPositive{.open_low = true};
constexpr Range kNotNegative{};
constexpr Range kFraction{.high = 1};
constexpr Range kBelowOne{.high = 1, .open_high = true};

/// Declares the options of one section.
template <class Values>
struct Section {
  std::vector<Option>& all;
  std::string name;
  Values Config::* values;

  template <class T>
  void operator()(const char* key, T Values::* field, const char* default_value, const ValueType<T>& type,
                  const char* help, Option::Effect effect = Option::Effect::result) const {
    const auto read = [section = values, field, type](Config& config, const YAML::Node& node) {
      const std::optional<T> value = type.read(node);
      if (value) config.*section.*field = *value;
      return value.has_value();
    };
    const auto write = [section = values, field, type](const Config& config) {
      return type.write(config.*section.*field);
    };
    all.push_back({name + "." + key, default_value, type.description, type.schema, help, effect, type.is_text,
                   read, write});
  }
};

void declare_model(const Section<ModelConfig>& option) {
  using M = ModelConfig;
  option("path", &M::path, "", text("a folder or a hub id"), "The model to tune.");
  option("revision", &M::revision, "\"main\"", text("a branch, tag or commit"),
         "The version of a hub model.");
  option("tokenizer", &M::tokenizer, "null", unset_or("null", text("a folder or a hub id")),
         "Where the tokenizer is. Default: with the model.");
  option("chat_template", &M::chat_template, "null", unset_or("null", text("a file or chatml")),
         "A Jinja chat template, which is also saved with the model. `chatml` is [built "
         "in](conversations.md#a-base-model). Default: the tokenizer's.");
  option("adapter", &M::adapter, "null", unset_or("null", text("a folder or a hub id")),
         "A PEFT LoRA adapter to train further, with its own rank, scale and targets.");
  option("reference", &M::reference, "null", unset_or("null", text("a folder or a hub id")),
         "Another model with the same tokenizer, as the reference. Default: the starting model, with its "
         "adapter.");
  option("quantization", &M::quantization, "auto", choice_or_auto<Quantize>(),
         "`nf4` holds the frozen model in 4 bits under LoRA (QLoRA). `none` decodes a quantised checkpoint. "
         "Auto is as the checkpoint is stored, or as `model.adapter` was trained.");
  option("teacher", &M::teacher, "null", unset_or("null", text("a folder, a hub id or self")),
         "The model to [distil](distillation.md), which must have the same tokens. `self` is the starting "
         "model.");
  option("teacher_system", &M::teacher_system, "null", unset_or("null", text("a file")),
         "A system prompt that only the teacher sees.");
  option("teacher_quantization", &M::teacher_quantization, "auto", choice_or_auto<Quantize>(),
         "`nf4` holds the teacher in 4 bits, and `none` decodes a quantised one. Auto is as it is stored.");
  option("random_weights", &M::random_weights, "false", boolean(),
         "Build the model from `config.json` alone, for smoke runs and benchmarks.");
}

void declare_lora(const Section<LoraConfig>& option) {
  using L = LoraConfig;
  option("rank", &L::rank, "0", integer(0, kMostLoraRank),
         "The LoRA rank. 0 trains every weight, with no adapter.");
  option("alpha", &L::alpha, "null", unset_or("null", number({.high = 1e6, .open_low = true})),
         "The update is scaled by `alpha / rank`. Default: the rank.");
  option("targets", &L::targets, "all-linear", names_or("all-linear"),
         "The projections of each layer that get an adapter, such as `[q_proj, v_proj]`. `all-linear` leaves "
         "out experts that are stored in MXFP4.");
  option("rslora", &L::rslora, "false", boolean(), "Scale the update by `alpha / √rank` (rsLoRA).");
  option("dropout", &L::dropout, "0.0", number(kBelowOne),
         "The share of an adapter's inputs that training drops.");
  option("modules_to_save", &L::modules_to_save, "[]", names(),
         "Modules that are trained in full beside the adapter: `embed_tokens`, `lm_head` or both.");
}

void declare_data(const Section<DataConfig>& option) {
  using D = DataConfig;
  option("train", &D::train, "", sources(), "The training rows; see [Data](data.md#sources).");
  option("eval", &D::eval, "null", sources(),
         "Held-out rows, evaluated before the first step and after the last.");
  option("eval_fraction", &D::eval_fraction, "0.0", number(kBelowOne),
         "With no `data.eval`, hold out this share of the training rows, split by prompt.");
  option("split_by", &D::split_by, "null", unset_or("null", text("a column")),
         "A column, such as a user's id, whose values stay on one side of `eval_fraction`.");
  option("where", &D::where, "{}", filter(),
         "Keep only the rows that meet these conditions, such as `{lang: en, stars: {at_least: 4}}`; see "
         "[Data](data.md#choosing-rows).");
  option("deduplicate", &D::deduplicate, "false", boolean(),
         "Drop exact copies, and rows that contradict each other. They are counted either way.");
  option("columns", &D::columns, "null", columns(),
         "Your names for the columns; see [Data](data.md#naming-your-columns). Default: detected.");
  option("winner", &D::winner, "null", winner_values(),
         "What the values of the winner column mean, such as `{a: 1, b: 2, tie: 0}`.");
  option("thumbs", &D::thumbs, "null", thumbs(),
         "Which labels or scores are a thumbs-up and a thumbs-down, such as `{at_least: 4, at_most: 2}`; see "
         "[Data](data.md#feedback).");
  option("ignore_columns", &D::ignore_columns, "[]", names(),
         "Columns that are left out although they look like a label, a weight or a part of the prompt. "
         "`\"*\"` is every unused column.");
  option("train_on", &D::train_on, "auto", choice_or_auto<TrainOn>(),
         "Whether SFT scores a conversation's last answer, or all of the assistant's turns. Auto is `all` in "
         "rows without feedback.");
  option("max_rows", &D::max_rows, "null", unset_or("null", integer(1)),
         "Read only the first rows of `data.train`, and of `data.eval`, for a trial.");
  option("as_chat", &D::as_chat, "auto", unset_or("auto", boolean()),
         "Turn plain prompts and transcripts into messages. Auto does so if the model has a chat template "
         "that the row has not been through.");
  option("template_arguments", &D::template_arguments, "{}", template_arguments(),
         "Variables for the chat template, such as `{enable_thinking: false}`. They become the saved "
         "template's defaults.");
  option("special_tokens", &D::special_tokens, "auto", choice<SpecialTokens>(),
         "Whether a special token's spelling within a row, such as `</s>`, becomes that token or stays text. "
         "Auto is `text` within a message, and `parse` in plain text.");
  option("max_length", &D::max_length, "auto", length_limit(),
         "Tokens in the prompt and one answer. A longer answer loses its end. Auto is the model's context, "
         "and cuts no question or answer.");
  option("max_prompt_length", &D::max_prompt_length, "auto", unset_or("auto", integer(1)),
         "A longer chat loses its oldest turns, and longer text loses its start. Auto cuts only on overflow, "
         "and never within a chat's last question.");
  option("shuffle", &D::shuffle, "true", boolean(), "Draw a new order of the rows for each epoch.");
  option(
      "group_by_prompt", &D::group_by_prompt, "false", boolean(),
      "Keep one prompt's pairs adjacent in each epoch, so that they fall in one step and share their work.");
  option("on_bad_row", &D::on_bad_row, "stop", choice<OnBadRow>(),
         "Whether a malformed row stops the run, or is skipped and counted.");
}

void declare_objective(const Section<ObjectiveConfig>& option) {
  using O = ObjectiveConfig;
  option("algo", &O::algo, "auto", choice_or_auto<Algo>(),
         "The loss; see [Objectives](objectives.md). Auto is `dpo` where the rows give pairs, `kto` for "
         "thumbs that do not, and `sft` for rows without feedback. With `model.teacher` it is `distill`.");
  option("beta", &O::beta, "auto", unset_or("auto", number(kNotNegative)),
         "The scale of the rewards, or for `grpo` and `rloo` the weight of the KL term. Auto is 5 for "
         "`dpo_norm`, 2 for `simpo`, 0 for `grpo`, 0.05 for `rloo`, else 0.1.");
  option("label_smoothing", &O::label_smoothing, "0.0", number({.high = 0.5, .open_high = true}),
         "The chance that a label is wrong.");
  option("orpo_lambda", &O::orpo_lambda, "0.1", number(kNotNegative),
         "The weight of ORPO's odds-ratio term, which TRL calls `beta`.");
  option("simpo_gamma", &O::simpo_gamma, "0.5", number(kNotNegative), "SimPO's target margin.");
  option("desirable_weight", &O::desirable_weight, "1.0", number(kNotNegative),
         "The weight of a thumbs-up's loss.");
  option("undesirable_weight", &O::undesirable_weight, "1.0", number(kNotNegative),
         "The weight of a thumbs-down's loss.");
  option("center_rewards", &O::center_rewards, "0.0", number(kNotNegative),
         "The weight of a term that keeps a reward model's scores near zero.");
  option("sft_weight", &O::sft_weight, "0.0", number(kNotNegative),
         "Adds the chosen answer's NLL to the loss, with this weight.");
  option("prompt_loss", &O::prompt_loss, "null", unset_or("null", boolean()),
         "Whether an NLL covers the prompt too. Default: true for `orpo` only.");
  option("epsilon", &O::epsilon, "0.2", number({.high = 1, .open_low = true}),
         "How far an importance ratio may fall below 1 before it is clipped. It matters only with "
         "`online.reuse`.");
  option("epsilon_high", &O::epsilon_high, "null", unset_or("null", number(kPositive)),
         "How far a ratio may rise above 1. Default: `epsilon`. For `cispo` it is the cap on the ratio, 5 by "
         "default.");
  option("loss_type", &O::loss_type, "dapo", choice<LossType>(),
         "GRPO's loss, as TRL names it; see [Reinforcement learning](reinforcement.md#the-loss).");
  option("importance", &O::importance, "token", choice<Importance>(),
         "Whether GRPO has an importance ratio for each token, or one for each answer (GSPO).");
  option("scale_rewards", &O::scale_rewards, "group", choice<ScaleRewards>(),
         "Whether GRPO divides an advantage by the standard deviation of its prompt's rewards, by that of "
         "the step's, or by nothing.");
  option("on_policy", &O::on_policy, "auto", unset_or("auto", boolean()),
         "Whether `distill` trains on the student's own samples, and not on the rows' answers. Auto does if "
         "the rows are only prompts.");
  option("divergence", &O::divergence, "auto", unset_or("auto", number(kFraction)),
         "The loss of `distill`: 0 is forward KL, 1 is reverse KL, and between them is the generalised JSD. "
         "Auto is 0 on the rows' answers, and 1 on samples.");
  option("temperature", &O::temperature, "1.0", number({.low = 0.01, .high = 100}),
         "The divisor of both models' logits in the loss of `distill`.");
}

void declare_training(const Section<TrainingConfig>& option) {
  using T = TrainingConfig;
  option("batch_size", &T::batch_size, "auto", unset_or("auto", integer(1)),
         "The most pairs in a micro-batch. Auto fills `micro_batch_tokens`.", kIncidental);
  option("gradient_accumulation_steps", &T::gradient_accumulation_steps, "auto", unset_or("auto", integer(1)),
         "Micro-batches of `batch_size` that each rank runs in a step.", kIncidental);
  // This key is incidental by itself: runs are compared by the size that the three batch keys give together.
  option("effective_batch_size", &T::effective_batch_size, "null", unset_or("null", integer(1)),
         "Rows in a step, over all ranks: pairs, or prompts under GRPO and RLOO. Default: `batch_size` × "
         "`gradient_accumulation_steps` × ranks if "
         "both keys are given, else 32.",
         kIncidental);
  option("micro_batch_tokens", &T::micro_batch_tokens, "auto", unset_or("auto", integer(1)),
         "The most tokens in a micro-batch; a longer pair runs alone. Auto is 1024 on a CPU and 8192 on a "
         "GPU: fewer where memory is short, and more to keep the rows behind a long shared prefix together.",
         kIncidental);
  option("epochs", &T::epochs, "1.0", number({.high = 1e6, .open_low = true}),
         "Passes over the data. A fraction is rounded up to whole steps.");
  option("max_steps", &T::max_steps, "null", unset_or("null", integer(1)),
         "Steps to take. Wins over `epochs`.");
  option("early_stopping", &T::early_stopping, "null", unset_or("null", integer(1)),
         "Stop after so many evaluations with no new best of `output.keep_best`, or else of `eval_loss` or "
         "`eval_reward`. The "
         "best model is kept.");
  option("optimizer", &T::optimizer, "adamw", choice<OptimizerKind>(),
         "`adamw_8bit` keeps AdamW's moments [in 8 bits](memory.md#8-bit-adamw). SGD has no momentum, and is "
         "clipped and scheduled like AdamW.");
  option("adam_beta1", &T::adam_beta1, "0.9", number(kBelowOne), "Decay of AdamW's first moment.");
  option("adam_beta2", &T::adam_beta2, "0.999", number(kBelowOne), "Decay of AdamW's second moment.");
  option("adam_epsilon", &T::adam_epsilon, "1.0e-08", number({.low = 1e-30, .high = 1}),
         "Added to AdamW's denominator.");
  option("learning_rate", &T::learning_rate, "auto", unset_or("auto", number(kNotNegative)),
         "The peak rate. Auto is 1e-6, or 1e-5 for a reward model, or 2e-5 for SFT, and ten times that with "
         "LoRA.");
  option("lr_scheduler", &T::lr_scheduler, "linear", choice<LrScheduler>(),
         "How the rate falls after the warm-up, as transformers defines it.");
  option("warmup_ratio", &T::warmup_ratio, "0.0", number(kFraction),
         "The share of the steps over which the rate rises from 0.");
  option("warmup_steps", &T::warmup_steps, "null", unset_or("null", integer(0)),
         "The length of the warm-up, in steps.");
  option("min_lr_ratio", &T::min_lr_ratio, "0.0", number(kFraction),
         "The final learning rate, as a share of the peak.");
  option("weight_decay", &T::weight_decay, "0.0", number(kNotNegative),
         "Decoupled weight decay. Norms and biases are exempt.");
  option("max_grad_norm", &T::max_grad_norm, "auto", unset_or("auto", number(kNotNegative)),
         "A step's gradient is clipped to this norm. Auto is 1, but off in a private run; 0 turns clipping "
         "off.");
  option("seed", &T::seed, "42", integer(0, std::numeric_limits<int64_t>::max()),
         "Decides the order of rows, samples, the evaluation split, random weights and dropout.");
  option("device", &T::device, "auto", choice_or_auto<Device>(),
         "Auto takes a GPU if there is one, and refuses one that this build cannot use.", kIncidental);
  option("precision", &T::precision, "auto", choice_or_auto<Precision>(),
         "The type of activations and GEMMs; master weights and sums are always fp32. Auto is `bf16` on a "
         "GPU and `fp32` on a CPU, where `bf16` is faster only with AVX512-BF16 or AMX.");
  option("threads", &T::threads, "auto", unset_or("auto", integer(1, 1024)),
         "CPU threads. Auto is `OMP_NUM_THREADS` if set, else the physical cores that the process may use, "
         "shared among its ranks.",
         kIncidental);
  option("memory_limit", &T::memory_limit, "auto", unset_or("auto", byte_count()),
         "The memory for each GPU, or on a CPU for all of a machine's ranks together. Auto is what the "
         "device or the cgroup allows; see [Memory](memory.md).",
         kIncidental);
  option("offload", &T::offload, "auto", choice_or_auto<Offload>(),
         "`optimizer` keeps the master weights and the moments [in the host's memory](memory.md#offloading), "
         "which changes no result. Auto does so only if nothing else fits the GPU.",
         kIncidental);
  option("gradient_checkpointing", &T::gradient_checkpointing, "auto", unset_or("auto", share()),
         "The share of layers that are recomputed to save memory. Auto recomputes as few as each micro-batch "
         "needs to fit.",
         kIncidental);
  option("share_prefix", &T::share_prefix, "true", boolean(),
         "Run each prefix that texts of a micro-batch have in common once.", kIncidental);
  option("fused_kernels", &T::fused_kernels, "true", boolean(),
         "False runs plain LibTorch calls in place of prefopt's kernels.", kIncidental);
  option("compile_model", &T::compile_model, "false", boolean(),
         "Keep static buffers for each micro-batch shape, and on a GPU replay each shape as a CUDA graph.",
         kIncidental);
  option("padding", &T::padding, "auto", choice_or_auto<Padding>(),
         "How a micro-batch is padded. Auto is `bucket` (length buckets) when compiling, else `none`.",
         kIncidental);
  option("pad_across_ranks", &T::pad_across_ranks, "false", boolean(),
         "Every rank runs the same shape at each micro-step, and so the same number of micro-steps.",
         kIncidental);
}

void declare_online(const Section<OnlineConfig>& option) {
  using O = OnlineConfig;
  constexpr int64_t kMostSamples = 256;
  option("judge", &O::judge, "null", judges_type(),
         "Train on the model's own answers to the prompts of `data.train`, as this judge or list of judges "
         "scores them; see [Judges](judges.md).");
  option("samples", &O::samples, "4", integer(1, kMostSamples),
         "Answers to each prompt. The default is 8 for `grpo`, 2 for `rloo`, and 1 for `distill`.");
  option("rounds", &O::rounds, "3", integer(1, 9999),
         "Each round samples, judges, and trains for `training.epochs` or `training.max_steps`.");
  option("max_tokens", &O::max_tokens, "256", integer(1),
         "The most tokens in a sampled answer, with all its turns and tool results. The default is 512 for "
         "`grpo`, `rloo` and `distill`.");
  option("temperature", &O::temperature, "1.0", number({.high = 100, .open_low = true}),
         "The sampling temperature.");
  option("schedule", &O::schedule, "run", choice<ScheduleSpan>(),
         "Whether the learning rate warms up and falls once in the run, or anew in each round.");
  option("reuse", &O::reuse, "1", integer(1, 1000),
         "The steps that GRPO or RLOO takes on each sampled batch.");
  option("eval_samples", &O::eval_samples, "null", unset_or("null", integer(1, kMostSamples)),
         "Answers to each held-out prompt, where each step samples. Default: `samples`.", kIncidental);
  option("patience", &O::patience, "128", unset_or("null", integer(1)),
         "GRPO or RLOO stops if, in this many prompts from the start, every group of answers ties or every "
         "answer is cut. Null never stops.",
         kIncidental);
  option("tools", &O::tools, "null", unset_or("null", tools_type()),
         "An MCP server whose tools the model may call under GRPO or RLOO; see [Tools](tools.md).");
  option("max_turns", &O::max_turns, "8", integer(1, 1000),
         "The most turns of the model in an episode with tools.");
}

/// A boolean that records whether it was stated, and is written as plain true or false.
ValueType<std::optional<bool>> stated_boolean() {
  const ValueType<bool> plain = boolean();
  return {plain.description, plain.schema,
          [=](const YAML::Node& node) {
            const std::optional<bool> value = plain.read(node);
            return value ? std::make_optional(value) : std::nullopt;
          },
          [=](const std::optional<bool>& value) { return plain.write(value.value_or(false)); }};
}

void declare_privacy(const Section<PrivacyConfig>& option) {
  using P = PrivacyConfig;
  option("dp_enabled", &P::dp_enabled, "false", stated_boolean(),
         "Train with differential privacy; see [Privacy](privacy.md).");
  option("epsilon", &P::epsilon, "auto", unset_or("auto", number(kEpsilonRange)),
         "The target ε, to which the noise is calibrated. Auto is 8, or none if `noise_multiplier` is set.");
  option("noise_multiplier", &P::noise_multiplier, "null", unset_or("null", number({.high = kMostNoise})),
         "The noise's standard deviation divided by the clipping norm, in place of a target ε.");
  option("delta", &P::delta, "auto", unset_or("auto", number(kDeltaRange)),
         "Must be below 1/n for n units. Auto is the lesser of 1e-5 and n^-1.2.");
  option("per_sample_max_grad_norm", &P::per_sample_max_grad_norm, "1.0", number({.low = 1e-9, .high = 1e30}),
         "Each unit's gradient is clipped to this norm.");
  option("unit_column", &P::unit_column, "null", unset_or("null", text("a column's name")),
         "Rows with the same value in this column, such as a user's id, are one privacy unit. Default: each "
         "row alone.");
  option(
      "insecure_seed", &P::insecure_seed, "null",
      unset_or("null", integer(0, std::numeric_limits<int64_t>::max())),
      "For tests: seeds the sampling and the noise, allows a noise of 0, and marks the run as not private.");
}

void declare_distributed(const Section<DistributedConfig>& option) {
  using D = DistributedConfig;
  option("processes", &D::processes, "auto", unset_or("auto", integer(1, kMostLocalRanks)),
         "Ranks to start on this machine. Auto is one for each visible GPU, else 1. Ignored under torchrun, "
         "mpirun, or srun with several tasks.",
         kIncidental);
  option("shard", &D::shard, "auto", choice_or_auto<Shard>(),
         "`none` is DDP. `optimizer` is ZeRO-1, which shards the master weights and the moments over the "
         "ranks. `full` is ZeRO-3, which also shards the weights and the gradients. Auto picks the first of "
         "the three that fits, but skips DDP if its state would take over half of the memory.",
         kIncidental);
  option("timeout_seconds", &D::timeout_seconds, "600.0", number({.low = 1, .high = 86400}),
         "The longest that a rank waits for another, before all stop.", kIncidental);
}

void declare_output(const Section<OutputConfig>& option) {
  using O = OutputConfig;
  option("dir", &O::dir, "", text("a folder"), "Where the run is written. Default: `runs/<config name>`.",
         kIncidental);
  option("overwrite", &O::overwrite, "false", boolean(),
         "Replace the run that the folder holds, once the new one is whole. It is not saved in the run's "
         "config.",
         kIncidental);
  option("log_steps", &O::log_steps, "1", integer(1), "Log every so many steps, and the last.", kIncidental);
  option("eval_steps", &O::eval_steps, "null", unset_or("null", integer(1)),
         "Also evaluate every so many steps.", kIncidental);
  option("save_steps", &O::save_steps, "null", unset_or("null", integer(1)),
         "Write a checkpoint every so many steps. Default: every 30 minutes.", kIncidental);
  option("keep_checkpoints", &O::keep_checkpoints, "2", integer(1),
         "How many of the latest checkpoints to keep.", kIncidental);
  option("dtype", &O::dtype, "auto", choice_or_auto<Dtype>(),
         "The type of the saved weights. Auto is `fp32` for an adapter. For a model it is the source's type, "
         "or `fp32` where that would round much of the training away.");
  option("sample_prompts", &O::sample_prompts, "[]", texts(),
         "Prompts to answer greedily before and after training, in the form of the training rows.",
         kIncidental);
  option("sample_max_tokens", &O::sample_max_tokens, "128", integer(1),
         "The most tokens in an answer to a sample prompt or a check prompt.", kIncidental);
  option("check_prompts", &O::check_prompts, "16", integer(0, 4096),
         "Answer so many held-out prompts before and after training, and warn if the answers degenerate.",
         kIncidental);
  option("keep_best", &O::keep_best, "null", unset_or("null", text("a held-out metric")),
         "Keep the model of the evaluation with the best value of this metric, such as `eval_loss`, in "
         "`best/`.");
  option("mlflow", &O::mlflow, "null", unset_or("null", server_url("MLFLOW_TRACKING_TOKEN")),
         "The MLflow tracking server that gets the run's settings and metrics.", kIncidental);
  option("mlflow_experiment", &O::mlflow_experiment, R"("prefopt")", text("a name"),
         "The MLflow experiment that the run is listed in. It is created if there is none.", kIncidental);
  option("save_rollouts", &O::save_rollouts, "true", boolean(),
         "Write each episode of GRPO or RLOO to `rollouts.jsonl`.", kIncidental);
}

}  // namespace

const std::vector<Option>& options() {
  static const std::vector<Option> declared = [] {
    std::vector<Option> all;
    declare_model({all, "model", &Config::model});
    declare_lora({all, "lora", &Config::lora});
    declare_data({all, "data", &Config::data});
    declare_objective({all, "objective", &Config::objective});
    declare_training({all, "training", &Config::training});
    declare_online({all, "online", &Config::online});
    declare_privacy({all, "privacy", &Config::privacy});
    declare_distributed({all, "distributed", &Config::distributed});
    declare_output({all, "output", &Config::output});
    return all;
  }();
  return declared;
}

const Option& find_option(const std::string& key) {
  const auto found = std::ranges::find(options(), key, &Option::key);
  if (found != options().end()) return *found;
  const bool is_our_name = std::ranges::any_of(
      options(), [&](const Option& option) { return name_of(option.key) == name_of(key); });
  if (const auto advice = is_our_name ? std::nullopt : foreign::explain_key(key))
    throw InputError("unknown key \"{}\"; {} (`prefopt import` translates a whole file)", excerpt(key),
                     *advice);
  // The right name in the wrong section, or in none, is as near as one wrong letter.
  const std::string typed = to_lower(excerpt(key));
  const auto edits_to = [&](const Option& option) {
    const size_t moved = section_of(typed) == section_of(option.key) ? 0 : 1;
    return std::min(edit_distance(typed, option.key),
                    2 * edit_distance(name_of(typed), name_of(option.key)) + moved);
  };
  auto nearest = std::ranges::min_element(options(), {}, edits_to);
  if (!is_typo(name_of(typed), edit_distance(name_of(typed), name_of(nearest->key))))
    nearest =
        std::ranges::find_if(options(), [&](const Option& option) { return option.key.starts_with(typed); });
  if (nearest == options().end())
    throw InputError("unknown key \"{}\"; `prefopt options` lists the known ones", excerpt(key));
  throw InputError("unknown key \"{}\"; the nearest known one is {} (`prefopt options` lists them all)",
                   excerpt(key), nearest->key);
}

}  // namespace prefopt
