#include "run/online/episode_sampler.h"

#include "base/console/progress.h"
#include "base/random.h"
#include "report/metrics/episode_metrics.h"
#include "report/metrics/statistics.h"

namespace prefopt {

namespace {

/// The number of the batch that the held-out prompts are sampled as. Those of training count from 1.
constexpr int64_t kHeldOutBatch = 0;

}  // namespace

std::vector<const PromptRow*> rows_of(EpisodeSampler::Prompts prompts) {
  std::vector<const PromptRow*> rows;
  for (const OnlinePrompt* prompt : prompts) rows.push_back(&prompt->stated);
  return rows;
}

std::vector<EpisodeGroup> EpisodeSampler::sample(Prompts prompts, int64_t batch, const Decoder& decoder,
                                                 const std::function<void()>& pause) const {
  const OnlineConfig& online = config_.online;
  const bool is_held_out = batch == kHeldOutBatch;
  std::vector<Prompt> asked;
  for (const OnlinePrompt* prompt : prompts) asked.push_back(prompt_of(*prompt));
  count_repeats(asked);
  Generator generator = inputs_.generator(decoder, decoding_bytes_);
  generator.samples = is_held_out ? online.eval_samples.value_or(online.samples) : online.samples;
  generator.sampling = {online.temperature, 1,
                        Random(config_.training.seed, Random::kEpisodes + batch).next()};
  generator.shares_common_prefix = true;
  std::vector<EpisodeGroup> groups =
      sample_episodes(generator, {inputs_.judges, inputs_.tools.get(), inputs_.tokenizer, is_held_out}, asked,
                      rows_of(prompts), group_);
  if (std::ranges::any_of(groups, &EpisodeGroup::empty)) pause();
  return groups;
}

std::vector<const OnlinePrompt*> EpisodeSampler::held_out_prompts() const {
  std::vector<const OnlinePrompt*> prompts;
  for (const OnlinePrompt& prompt : inputs_.data.eval_prompts) prompts.push_back(&prompt);
  return prompts;
}

std::vector<EpisodeGroup> EpisodeSampler::sample_held_out(const Decoder& decoder,
                                                          const std::function<void()>& pause) const {
  const Waiting waiting("sampling the held-out prompts");
  return sample(held_out_prompts(), kHeldOutBatch, decoder, pause);
}

EpisodeSampler::HeldOut EpisodeSampler::evaluate(const Decoder& decoder,
                                                 const std::function<void()>& pause) const {
  const std::vector<EpisodeGroup> groups = sample_held_out(decoder, pause);
  std::vector<double> means;
  for (const EpisodeGroup& group : groups) {
    std::vector<double> rewards;
    for (const Episode& episode : group) {
      if (!std::isnan(episode.reward)) rewards.push_back(episode.reward);
    }
    means.push_back(mean(rewards));
  }
  return {summarize_held_out_episodes(groups, inputs_.judges.names(), inputs_.tools != nullptr, "eval_"),
          pick_shown_episodes(groups, rows_of(held_out_prompts())), means};
}

Metrics EpisodeSampler::summarize(std::span<const EpisodeGroup> groups) const {
  return summarize_episodes(groups, inputs_.judges.names(), inputs_.tools != nullptr);
}

}  // namespace prefopt
