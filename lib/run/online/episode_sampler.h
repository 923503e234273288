#pragma once

#include <span>
#include <vector>

#include "report/run_results.h"
#include "run/inputs/inputs.h"
#include "train/rollout/episode_collector.h"

namespace prefopt {

/// Samples judged episodes for a run's prompts. Its methods are collectives, and throw a RunError on every
/// rank if a judge or a tool's server fails. After a request to stop, they call `pause`, which must throw.
class EpisodeSampler {
 public:
  struct HeldOut {
    Metrics metrics;
    ShownEpisodes shown;
    std::vector<double> rewards;  ///< each prompt's mean reward, or NaN if no judge gave a verdict
  };
  using Prompts = std::span<const OnlinePrompt* const>;

  /// `decoding_bytes` is the memory that decoding may take.
  EpisodeSampler(const Config& config, Inputs& inputs, int64_t decoding_bytes, Group& group)
      : config_(config), inputs_(inputs), decoding_bytes_(decoding_bytes), group_(group) {}

  /// Samples `online.samples` episodes for each prompt. The draws depend only on the run's seed and on
  /// `batch`.
  [[nodiscard]] std::vector<EpisodeGroup> sample(Prompts prompts, int64_t batch, const Decoder& decoder,
                                                 const std::function<void()>& pause) const;
  /// Samples the held-out prompts, with the same draws every time.
  [[nodiscard]] std::vector<EpisodeGroup> sample_held_out(const Decoder& decoder,
                                                          const std::function<void()>& pause) const;
  /// The same, with a summary of their rewards.
  [[nodiscard]] HeldOut evaluate(const Decoder& decoder, const std::function<void()>& pause) const;

  [[nodiscard]] Metrics summarize(std::span<const EpisodeGroup> groups) const;

 private:
  [[nodiscard]] std::vector<const OnlinePrompt*> held_out_prompts() const;

  const Config& config_;
  Inputs& inputs_;

  int64_t decoding_bytes_;
  Group& group_;
};

/// The rows of some prompts.
std::vector<const PromptRow*> rows_of(EpisodeSampler::Prompts prompts);

}  // namespace prefopt
