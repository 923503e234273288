#include "train/rollout/advantages.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "config/objectives.h"
#include "report/metrics/statistics.h"

namespace prefopt {

namespace {

/// A group's rewards. RLOO takes its KL term from them.
std::vector<double> rewards_of(const ObjectiveConfig& objective, const EpisodeGroup& group) {
  const auto sum = [](const std::vector<double>& values) {
    return std::accumulate(values.begin(), values.end(), 0.0);
  };
  const double beta = objective.algo == Algo::rloo ? beta_of(objective) : 0;
  std::vector<double> rewards;
  for (const Episode& episode : group) {
    if (!std::isnan(episode.reward))
      rewards.push_back(episode.reward -
                        beta * (sum(episode.old_log_probs) - sum(episode.reference_log_probs)));
  }
  return rewards;
}

}  // namespace

void set_advantages(const ObjectiveConfig& objective, std::span<EpisodeGroup> groups) {
  constexpr double kLeastDeviation = 1e-4;
  std::vector<double> all;
  for (const EpisodeGroup& group : groups)
    std::ranges::copy(rewards_of(objective, group), std::back_inserter(all));
  const double batch_deviation = standard_deviation(all);
  for (EpisodeGroup& group : groups) {
    const std::vector<double> rewards = rewards_of(objective, group);
    if (rewards.empty() || std::ranges::min(rewards) == std::ranges::max(rewards)) continue;
    const auto count = static_cast<double>(rewards.size());
    // A reward minus the mean of the others is count / (count - 1) times that reward minus the mean of all.
    const double scale = objective.algo == Algo::rloo ? (count - 1) / count
                         : objective.scale_rewards == ScaleRewards::group
                             ? standard_deviation(rewards) + kLeastDeviation
                         : objective.scale_rewards == ScaleRewards::batch ? batch_deviation + kLeastDeviation
                                                                          : 1;
    const double baseline = mean(rewards);
    for (size_t index = 0; Episode& episode : group)
      episode.advantage = (rewards[index++] - baseline) / scale;
  }
}

}  // namespace prefopt
