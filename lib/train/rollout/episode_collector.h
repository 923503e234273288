#pragma once

#include <future>
#include <map>
#include <span>
#include <vector>

#include "data/episode.h"
#include "judge/judge_list.h"
#include "tools/tools.h"
#include "train/infer/generation.h"

namespace prefopt {

/// Everything that an episode meets besides the model.
struct EpisodeEnvironment {
  JudgeList& judges;
  Tools* tools;  ///< null if there are none
  const Tokenizer& tokenizer;
  bool is_held_out =
      false;  ///< whether rewards are compared across prompts, which leaves relative judges out
};

/// Turns a Generator's answers into episodes. It runs their tool calls, and has each prompt's group judged as
/// soon as it is whole, while the others are still sampled.
class EpisodeCollector {
 public:
  EpisodeCollector(const EpisodeEnvironment& environment, std::span<const PromptRow* const> prompts,
                   int64_t samples);

  /// The listener for one generation of all the prompts. It interrupts that on a request to stop.
  [[nodiscard]] Generator::Listener listener();
  /// Waits for the judges, and returns each prompt's group. After a request to stop, the groups are empty.
  std::vector<EpisodeGroup> finish();

 private:
  /// The tool calls of an episode that is being sampled.
  struct ToolUse {
    int64_t turns = 0;
    AnswerGroup::Context context{};
    ToolRunner::Session session{};
  };

  Generator::Reply reply_to(int64_t number, TokenSpan turn);
  void add(int64_t number, Generation made);
  /// Hands the whole groups to the judges' thread, if that is free.
  void pass_to_judges();

  EpisodeEnvironment environment_;
  int64_t samples_;
  std::vector<EpisodeGroup> groups_;
  std::map<int64_t, ToolUse> tool_uses_;
  std::vector<AnswerGroup> answers_;  ///< by prompt
  std::vector<size_t> whole_;         ///< the prompts that wait for the judges' thread
  std::future<void> judging_;         ///< last, so that it ends first
};

/// A collective. Samples and judges `generator.samples` episodes for each prompt. `rows` has the prompts'
/// rows. After a request to stop, some groups may be empty. A failure is a RunError on every rank.
std::vector<EpisodeGroup> sample_episodes(const Generator& generator, const EpisodeEnvironment& environment,
                                          std::span<const Prompt> prompts,
                                          std::span<const PromptRow* const> rows, Group& group);

}  // namespace prefopt
