#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "config/config.h"

namespace prefopt {

// The loss functions, which objective/losses.cpp defines.
struct Scores;
struct LossSettings;
struct Losses;
using LossFunction = Losses(const Scores& scores, const LossSettings& settings);
LossFunction dpo_loss, orpo_loss, sft_loss, robust_loss, hinge_loss, ipo_loss, dpo_norm_loss, simpo_loss,
    cpo_loss, apo_zero_loss, apo_down_loss;

/// All that the options, the data and the loop need to know of an `objective.algo`.
struct Algorithm {
  /// What a step's summed loss is divided by.
  enum class Divisor : uint8_t { examples, scored_tokens };

  std::string_view name;
  int64_t answers = 2;  ///< how many an example needs
  Divisor divisor = Divisor::examples;
  double default_beta = 0;  ///< 0 where it has no beta
  bool has_reference = false;
  bool smooths_labels = false;
  bool has_nll = false;
  bool prompt_loss = false;    ///< the default of `objective.prompt_loss`
  std::string_view own_key{};  ///< an option that only this objective has
};

struct ObjectiveRow {
  LossFunction* loss;
  Algorithm algorithm;
};

/// Every objective. To add one, write its loss function and add a row.
inline constexpr auto kObjectives = std::to_array<ObjectiveRow>({
    {dpo_loss, {.name = "dpo", .default_beta = 0.1, .has_reference = true, .smooths_labels = true}},
    {orpo_loss,
     {.name = "orpo",
      .smooths_labels = true,
      .has_nll = true,
      .prompt_loss = true,
      .own_key = "objective.orpo_lambda"}},
    {sft_loss, {.name = "sft", .answers = 1, .divisor = Algorithm::Divisor::scored_tokens, .has_nll = true}},
    {robust_loss, {.name = "robust", .default_beta = 0.1, .has_reference = true, .smooths_labels = true}},
    {hinge_loss, {.name = "hinge", .default_beta = 0.1, .has_reference = true}},
    {ipo_loss, {.name = "ipo", .default_beta = 0.1, .has_reference = true}},
    {dpo_norm_loss, {.name = "dpo_norm", .default_beta = 5, .has_reference = true, .smooths_labels = true}},
    {simpo_loss,
     {.name = "simpo", .default_beta = 2, .smooths_labels = true, .own_key = "objective.simpo_gamma"}},
    {cpo_loss, {.name = "cpo", .default_beta = 0.1, .smooths_labels = true, .has_nll = true}},
    {apo_zero_loss, {.name = "apo_zero", .default_beta = 0.1, .has_reference = true}},
    {apo_down_loss, {.name = "apo_down", .default_beta = 0.1, .has_reference = true}},
});

/// The table without its functions, for the code that is linked without LibTorch.
inline constexpr auto kAlgorithms = []() consteval {
  std::array<Algorithm, kObjectives.size()> algorithms;
  std::ranges::transform(kObjectives, algorithms.begin(), &ObjectiveRow::algorithm);
  return algorithms;
}();

inline size_t objective_index(std::string_view name) {
  return std::ranges::find(kAlgorithms, name, &Algorithm::name) - kAlgorithms.begin();
}
inline const Algorithm& find_algorithm(std::string_view name) {
  return kAlgorithms.at(objective_index(name));
}
inline bool needs_pairs(const ObjectiveConfig& objective) {
  return find_algorithm(objective.algo).answers == 2;
}

/// `objective.beta`, with `auto` decided.
inline double beta_of(const ObjectiveConfig& objective) {
  return objective.beta.value_or(find_algorithm(objective.algo).default_beta);
}

}  // namespace prefopt
