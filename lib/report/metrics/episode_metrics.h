#pragma once

#include <span>
#include <string>

#include "data/episode.h"
#include "data/rows/prompt_row.h"
#include "report/metrics/evaluation.h"
#include "report/run_results.h"

namespace prefopt {

/// The mean reward, each judge's mean score, the pass rate, and figures of the episodes' length and variety.
/// `judges` has the judges' names.
Metrics summarize_episodes(std::span<const EpisodeGroup> groups, std::span<const std::string> judges,
                           bool has_tools);

/// The metrics of summarize_episodes() with 95% intervals by prompt, and pass@k. Each name starts with
/// `prefix`.
Metrics summarize_held_out_episodes(std::span<const EpisodeGroup> groups, std::span<const std::string> judges,
                                    bool has_tools, const std::string& prefix);

/// Labels and formats the metrics of summarize_held_out_episodes(). Empty if there are none.
FactList describe_episodes(const Metrics& metrics, const std::string& prefix);

/// The best and the worst few episodes, each of another prompt.
ShownEpisodes pick_shown_episodes(std::span<const EpisodeGroup> groups,
                                  std::span<const PromptRow* const> prompts);

}  // namespace prefopt
