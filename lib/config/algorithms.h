#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "config/config.h"

namespace prefopt {

/// What the settings of an `objective.algo` depend on. Its loss is in objective/losses.h.
struct Algorithm {
  std::string_view name;
  double default_beta = 0;  ///< 0 where it has none
  bool has_reference = false;
  bool smooths_labels = false;
  bool has_nll = false;
  bool prompt_loss = false;  ///< by default
};

inline constexpr std::array<Algorithm, 11> kAlgorithms{{
    {.name = "dpo", .default_beta = 0.1, .has_reference = true, .smooths_labels = true},
    {.name = "orpo", .smooths_labels = true, .has_nll = true, .prompt_loss = true},
    {.name = "sft", .has_nll = true},
    {.name = "robust", .default_beta = 0.1, .has_reference = true, .smooths_labels = true},
    {.name = "hinge", .default_beta = 0.1, .has_reference = true},
    {.name = "ipo", .default_beta = 0.1, .has_reference = true},
    {.name = "dpo_norm", .default_beta = 5, .has_reference = true, .smooths_labels = true},
    {.name = "simpo", .default_beta = 2, .smooths_labels = true},
    {.name = "cpo", .default_beta = 0.1, .smooths_labels = true, .has_nll = true},
    {.name = "apo_zero", .default_beta = 0.1, .has_reference = true},
    {.name = "apo_down", .default_beta = 0.1, .has_reference = true},
}};

inline const Algorithm& find_algorithm(std::string_view name) {
  return kAlgorithms.at(std::ranges::find(kAlgorithms, name, &Algorithm::name) - kAlgorithms.begin());
}

/// `objective.beta`, with `auto` decided.
inline double beta_of(const ObjectiveConfig& objective) {
  return objective.beta.value_or(find_algorithm(objective.algo).default_beta);
}

}  // namespace prefopt
