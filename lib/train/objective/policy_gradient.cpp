#include "train/objective/policy_gradient.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>

#include "config/objectives.h"

namespace prefopt {

bool averages_over_tokens(const ObjectiveConfig& config) {
  return config.algo == Algo::grpo &&
         (config.loss_type == LossType::dapo || config.loss_type == LossType::cispo);
}

Losses policy_gradient_loss(const TokenScores& scores, const ObjectiveConfig& config, int64_t max_tokens) {
  constexpr double kCispoCap = 5;
  const StreamTensors& stream = scores.stream;
  const bool is_rloo = config.algo == Algo::rloo, is_cispo = config.loss_type == LossType::cispo;
  const auto by_episode = [&](const at::Tensor& by_token) {
    return scores.sum_by_text(by_token).select(1, 1);
  };
  const at::Tensor tokens = stream.counts.select(1, 1);
  const at::Tensor &log_probs = scores.values, &advantages = stream.advantages;

  // 1. The importance ratio of each token. RLOO's and GSPO's are those of the token's whole episode.
  const at::Tensor log_ratios =
      log_probs - at::where(stream.old_log_probs.isnan(), log_probs.detach(), stream.old_log_probs);
  at::Tensor ratios = log_ratios;
  if (is_rloo || config.importance == Importance::sequence) {
    const at::Tensor sums = scores.sum_by_text(log_ratios);
    ratios = at::constant_pad_nd((is_rloo ? sums : sums / stream.counts.clamp_min(1)).flatten(), {0, 1})
                 .index_select(0, stream.cells);
  }
  ratios = ratios.exp();

  // 2. The clipped surrogate. CISPO clips the weight of a token's gradient, and so never drops the token.
  const double high =
      is_cispo ? config.epsilon_high.value_or(kCispoCap) : 1 + config.epsilon_high.value_or(config.epsilon);
  const double low = is_cispo ? 0 : 1 - config.epsilon;
  const at::Tensor is_clipped = ((ratios < low) & (advantages < 0)) | ((ratios > high) & (advantages > 0));
  at::Tensor losses = is_cispo
                          ? -ratios.clamp_max(high).detach() * advantages * log_probs
                          : -at::where(is_clipped, ratios.detach().clamp(low, high), ratios) * advantages;
  std::vector<Metric> metrics{{.name = "clip_ratio", .values = by_episode(is_clipped), .counts = tokens}};

  // 3. GRPO's KL term, by the k3 estimator. RLOO has its own in the advantages.
  if (const double beta = beta_of(config); beta > 0) {
    const at::Tensor gaps = stream.reference_log_probs - log_probs;
    const at::Tensor kl = is_rloo ? -gaps : (gaps.exp() - gaps - 1) * log_ratios.exp();
    if (!is_rloo) losses = losses + beta * kl;
    metrics.push_back({.name = "kl", .values = by_episode(kl.detach()), .counts = tokens});
  }

  const at::Tensor sums = by_episode(losses) * stream.row_weights;
  if (config.loss_type == LossType::dr_grpo) return {sums / max_tokens, metrics};
  return {averages_over_tokens(config) ? sums : sums / tokens, metrics};
}

}  // namespace prefopt
