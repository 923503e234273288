#include "objective/objective.h"

#include <algorithm>
#include <array>

namespace prefopt {

struct Objective::Algorithm {
  std::string_view name;
  Losses (*loss)(const Scores&, const LossSettings&);
  double default_beta = 0;  ///< 0 where there is none
  bool needs_reference = false;
  bool prompt_loss = false;  ///< by default
  bool per_token = false;
};

namespace {

constexpr std::array<Objective::Algorithm, 3> kAlgorithms{{
    {.name = "dpo", .loss = dpo_loss, .default_beta = 0.1, .needs_reference = true},
    {.name = "orpo", .loss = orpo_loss, .prompt_loss = true},
    {.name = "sft", .loss = sft_loss, .per_token = true},
}};

const Objective::Algorithm& find_algorithm(const std::string& name) {
  return kAlgorithms.at(std::ranges::find(kAlgorithms, name, &Objective::Algorithm::name) -
                        kAlgorithms.begin());
}

}  // namespace

Objective::Objective(const ObjectiveConfig& config)
    : algorithm_(find_algorithm(config.algo)),
      settings_{config.beta.value_or(algorithm_.default_beta), config.label_smoothing, config.orpo_lambda},
      scores_prompt_(config.prompt_loss.value_or(algorithm_.prompt_loss)) {}

bool Objective::needs_reference() const { return algorithm_.needs_reference; }

Json Objective::derived() const {
  return {{"beta", settings_.beta > 0 ? Json(settings_.beta) : Json()}, {"prompt_loss", scores_prompt_}};
}

int64_t Objective::divisor(BatchView step) const {
  if (!algorithm_.per_token) return std::ssize(step);
  int64_t tokens = 0;
  for (const Example* example : step)
    tokens += (scores_prompt_ ? std::ssize(example->prompt) - 1 : 0) + example->answer_tokens();
  return tokens;
}

Losses Objective::evaluate(const at::Tensor& scores, const StreamTensors& stream) const {
  const auto column = [&](int64_t index) -> Scored {
    if (index >= scores.size(1)) return {};
    return {scores.select(1, index), stream.counts.select(1, index), stream.references.select(1, index)};
  };
  return algorithm_.loss({column(0), column(1), column(2)}, settings_);
}

Objective::Result Objective::differentiate(const at::Tensor& scores, const StreamTensors& stream) const {
  const at::Tensor leaf = scores.detach().requires_grad_();
  Losses losses = evaluate(leaf, stream);
  losses.loss.backward(stream.weights);
  return {std::move(losses), leaf.grad()};
}

}  // namespace prefopt
