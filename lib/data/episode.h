#pragma once

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "base/json/json.h"
#include "config/choices.h"
#include "data/example.h"

namespace prefopt {

/// The reason that an episode ended.
enum class Finish : uint8_t { stop, length, max_turns };
constexpr auto words_of(Finish /*any*/) { return std::array{"stop", "length", "max_turns"}; }

/// One judged answer to a prompt, with all its turns and tool results. Checkpoints may store it.
struct Episode {
  [[nodiscard]] Answer answer() const { return {tokens, weights}; }

  Tokens tokens{};
  std::vector<float> weights{};  ///< 1 for the model's own tokens and 0 for a tool's; empty if all are 1
  std::string text{};
  Finish finish = Finish::stop;
  double log_prob = 0;  ///< the sum over the model's own tokens, as they were sampled
  int64_t calls = 0;
  int64_t failed_calls = 0;
  double reward = NAN;           ///< NaN if no judge gave a verdict
  std::vector<double> scores{};  ///< each judge's own score, or NaN
  double passes = NAN;           ///< 1 or 0, or NaN if no judge can tell
  double advantage = 0;
  // One for each of the model's own tokens, where the loss needs them.
  std::vector<double> old_log_probs{};
  std::vector<double> reference_log_probs{};

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Episode, tokens, weights, text, finish, log_prob, calls, failed_calls,
                                 reward, scores, passes, advantage, old_log_probs, reference_log_probs)
};

/// The episodes of one prompt.
using EpisodeGroup = std::vector<Episode>;

/// Whether a group has no better and worse episode.
inline bool is_tied(const EpisodeGroup& group) {
  return std::isnan(group[0].reward) ||
         std::ranges::count(group, group[0].reward, &Episode::reward) == std::ssize(group);
}

}  // namespace prefopt
