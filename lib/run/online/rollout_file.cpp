#include "run/online/rollout_file.h"

#include <string>
#include <vector>

namespace prefopt {

int64_t RolloutFile::append(int64_t step, std::span<const OnlinePrompt* const> prompts,
                            std::span<const EpisodeGroup> groups) {
  std::string lines;
  for (size_t index = 0; index < groups.size(); ++index) {
    for (const Episode& episode : groups[index]) {
      std::vector<int> scored(episode.weights.begin(), episode.weights.end());
      scored.resize(episode.tokens.size(), 1);
      lines += dump_json({{"step", step},
                          {"row", prompts[index]->row},
                          {"prompt_ids", prompts[index]->tokens},
                          {"answer_ids", episode.tokens},
                          {"scored", scored},
                          {"reward", episode.reward},
                          {"advantage", episode.advantage},
                          {"finish_reason", format_as(episode.finish)},
                          {"text", episode.text}}) +
               "\n";
    }
  }
  file_.write(lines);
  file_.sync();
  return file_.size();
}

}  // namespace prefopt
