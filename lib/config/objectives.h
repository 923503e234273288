#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "config/config.h"

namespace prefopt {

// The loss functions, which train/objective/losses.cpp defines.
struct Scores;
struct LossSettings;
struct Losses;
using LossFunction = Losses(const Scores& scores, const LossSettings& settings);
LossFunction dpo_loss, orpo_loss, sft_loss, robust_loss, hinge_loss, ipo_loss, dpo_norm_loss, simpo_loss,
    cpo_loss, apo_zero_loss, apo_down_loss, exo_pair_loss, nca_pair_loss, bco_pair_loss, sppo_hard_loss,
    discopop_loss, listwise_loss, kto_loss, reward_loss;

/// The answers of a row that an objective or a command needs.
enum class Needs : uint8_t {
  ranking,       ///< two or more, of which one is better than another
  best_answer,   ///< the best one, or the one with a thumbs-up
  thumbs,        ///< each alone, as desirable or not
  every_answer,  ///< all, as the row gives them, for `prefopt score`
  prompt_only,   ///< none, for `prefopt generate`
};

/// The traits of an `objective.algo` that the options, the data and the loop depend on.
struct Algorithm {
  /// The count that a step's summed loss is divided by.
  enum class Divisor : uint8_t { examples, scored_tokens };

  Algo algo{};
  Needs needs = Needs::ranking;
  Divisor divisor = Divisor::examples;
  double default_beta = 0;     ///< 0 for an objective without a beta
  bool has_reference = false;  ///< whether a reference scores all the rows before they are trained on
  bool smooths_labels = false;
  bool takes_margins = false;
  bool has_nll = false;
  bool prompt_loss = false;      ///< the default of `objective.prompt_loss`
  bool has_kl_baseline = false;  ///< whether a step first estimates the policy's KL, which couples its rows
  bool has_reward_head = false;
  /// Whether each step trains on answers that were sampled for it. The loss is then one of policy_gradient.h.
  bool is_policy_gradient = false;
  bool has_teacher = false;                    ///< whether the loss is each token's divergence from a teacher
  int64_t default_samples = 0;                 ///< replaces the default of `online.samples`, unless it is 0
  std::array<std::string_view, 5> own_keys{};  ///< the options that most objectives do not have
};

struct ObjectiveRow {
  LossFunction* loss;
  Algorithm algorithm;
};

inline constexpr std::array<std::string_view, 5> kThumbWeights{"objective.desirable_weight",
                                                               "objective.undesirable_weight"};

/// Every objective. To add one, write its loss function, name it in Algo, and add a row.
// clang-format off
inline constexpr auto kObjectives = std::to_array<ObjectiveRow>({
    {dpo_loss, {.algo = Algo::dpo, .default_beta = 0.1, .has_reference = true, .smooths_labels = true, .takes_margins = true}},
    {orpo_loss, {.algo = Algo::orpo, .smooths_labels = true, .has_nll = true, .prompt_loss = true,
                 .own_keys = {"objective.orpo_lambda"}}},
    {sft_loss, {.algo = Algo::sft, .needs = Needs::best_answer, .divisor = Algorithm::Divisor::scored_tokens, .has_nll = true}},
    {robust_loss, {.algo = Algo::robust, .default_beta = 0.1, .has_reference = true, .smooths_labels = true, .takes_margins = true}},
    {hinge_loss, {.algo = Algo::hinge, .default_beta = 0.1, .has_reference = true, .takes_margins = true}},
    {ipo_loss, {.algo = Algo::ipo, .default_beta = 0.1, .has_reference = true}},
    {dpo_norm_loss, {.algo = Algo::dpo_norm, .default_beta = 5, .has_reference = true, .smooths_labels = true, .takes_margins = true}},
    {simpo_loss, {.algo = Algo::simpo, .default_beta = 2, .smooths_labels = true, .takes_margins = true,
                  .own_keys = {"objective.simpo_gamma"}}},
    {cpo_loss, {.algo = Algo::cpo, .default_beta = 0.1, .smooths_labels = true, .takes_margins = true, .has_nll = true}},
    {apo_zero_loss, {.algo = Algo::apo_zero, .default_beta = 0.1, .has_reference = true}},
    {apo_down_loss, {.algo = Algo::apo_down, .default_beta = 0.1, .has_reference = true}},
    {exo_pair_loss, {.algo = Algo::exo_pair, .default_beta = 0.1, .has_reference = true, .smooths_labels = true, .takes_margins = true}},
    {nca_pair_loss, {.algo = Algo::nca_pair, .default_beta = 0.1, .has_reference = true}},
    {bco_pair_loss, {.algo = Algo::bco_pair, .default_beta = 0.1, .has_reference = true}},
    {sppo_hard_loss, {.algo = Algo::sppo_hard, .default_beta = 0.1, .has_reference = true}},
    {discopop_loss, {.algo = Algo::discopop, .default_beta = 0.1, .has_reference = true, .takes_margins = true}},
    {listwise_loss, {.algo = Algo::listwise, .default_beta = 0.1, .has_reference = true, .takes_margins = true}},
    {kto_loss, {.algo = Algo::kto, .needs = Needs::thumbs, .default_beta = 0.1, .has_reference = true, .has_kl_baseline = true,
                .own_keys = kThumbWeights}},
    {kto_loss, {.algo = Algo::apo_zero_unpaired, .needs = Needs::thumbs, .default_beta = 0.1, .has_reference = true,
                .own_keys = kThumbWeights}},
    {reward_loss, {.algo = Algo::reward, .takes_margins = true, .has_reward_head = true,
                   .own_keys = {"objective.center_rewards"}}},
    {nullptr, {.algo = Algo::grpo, .is_policy_gradient = true, .default_samples = 8,
               .own_keys = {"objective.epsilon", "objective.epsilon_high", "objective.loss_type", "objective.importance",
                            "objective.scale_rewards"}}},
    {nullptr, {.algo = Algo::rloo, .default_beta = 0.05, .is_policy_gradient = true, .default_samples = 2,
               .own_keys = {"objective.epsilon", "objective.epsilon_high"}}},
    {nullptr, {.algo = Algo::distill, .needs = Needs::best_answer, .divisor = Algorithm::Divisor::scored_tokens,
               .has_teacher = true, .default_samples = 1,
               .own_keys = {"model.teacher", "objective.on_policy", "objective.divergence", "objective.temperature"}}},
});
// clang-format on

/// The table without its functions, for the code that is linked without LibTorch.
inline constexpr auto kAlgorithms = []() consteval {
  std::array<Algorithm, kObjectives.size()> algorithms;
  std::ranges::transform(kObjectives, algorithms.begin(), &ObjectiveRow::algorithm);
  return algorithms;
}();

/// The index of an objective in the table. `auto` counts as DPO until the rows have decided it.
inline size_t objective_index(std::optional<Algo> algo) {
  return std::ranges::find(kAlgorithms, algo.value_or(Algo::dpo), &Algorithm::algo) - kAlgorithms.begin();
}

inline const Algorithm& find_algorithm(std::optional<Algo> algo) {
  return kAlgorithms.at(objective_index(algo));
}

inline bool is_sft(const ObjectiveConfig& objective) {
  return find_algorithm(objective.algo).needs == Needs::best_answer;
}
inline bool has_reward_head(const ObjectiveConfig& objective) {
  return find_algorithm(objective.algo).has_reward_head;
}
/// Whether `objective.sft_weight` can add the chosen answer's NLL to the loss.
inline bool takes_sft_weight(const ObjectiveConfig& objective) {
  const Algorithm& algorithm = find_algorithm(objective.algo);
  return !is_sft(objective) && !algorithm.has_reward_head && !algorithm.is_policy_gradient;
}

inline bool is_policy_gradient(const ObjectiveConfig& objective) {
  return find_algorithm(objective.algo).is_policy_gradient;
}
inline bool has_teacher(const ObjectiveConfig& objective) {
  return find_algorithm(objective.algo).has_teacher;
}

/// Whether nothing of the objective is left for the rows to decide.
inline bool is_decided(const ObjectiveConfig& objective) {
  return objective.algo && (!has_teacher(objective) || objective.on_policy);
}

/// Whether each step trains on answers that were sampled for it, as in GRPO, RLOO and on-policy distillation.
inline bool samples_each_step(const ObjectiveConfig& objective) {
  return is_policy_gradient(objective) || objective.on_policy.value_or(false);
}

/// `objective.divergence`, with `auto` decided.
inline double divergence_of(const ObjectiveConfig& objective) {
  return objective.divergence.value_or(samples_each_step(objective) ? 1 : 0);
}

/// The default of `online.max_tokens` where each step samples.
inline constexpr int64_t kEpisodeTokens = 512;

/// The examples that each row of a step becomes: one, or one for each sample.
inline int64_t examples_per_row(const Config& config) {
  return samples_each_step(config.objective) ? config.online.samples : 1;
}

/// Whether a run trains in online rounds, which each sample answers to all the prompts.
inline bool has_rounds(const Config& config) {
  return config.is_online() && !samples_each_step(config.objective);
}

/// `training.learning_rate`, with `auto` decided. An adapter needs ten times the rate of a whole model.
inline double learning_rate_of(const Config& config) {
  const bool adapts = config.trains_adapter();
  if (config.training.learning_rate) return *config.training.learning_rate;
  if (is_sft(config.objective)) return adapts ? 2e-4 : 2e-5;
  if (has_reward_head(config.objective)) return adapts ? 1e-4 : 1e-5;
  return adapts ? 1e-5 : 1e-6;
}

/// `objective.beta`, with `auto` decided.
inline double beta_of(const ObjectiveConfig& objective) {
  return objective.beta.value_or(find_algorithm(objective.algo).default_beta);
}

/// Whether a reference or a teacher stays in memory beside the policy, to score each step's samples.
inline bool holds_reference(const ObjectiveConfig& objective) {
  return samples_each_step(objective) && (has_teacher(objective) || beta_of(objective) > 0);
}

}  // namespace prefopt
