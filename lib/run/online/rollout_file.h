#pragma once

#include <optional>
#include <span>

#include "base/os/files.h"
#include "data/dataset/online_prompts.h"
#include "data/episode.h"

namespace prefopt {

/// Writes `rollouts.jsonl`, which has a line for each episode. Only the first rank has one.
class RolloutFile {
 public:
  /// Opens the file, and drops all after its first `bytes`, which a resumed run is going to sample again.
  RolloutFile(const fs::path& path, int64_t bytes) : file_(path, File::Mode::append, Readers::owner) {
    if (file_.size() > bytes) fs::resize_file(path, bytes);
  }

  /// Adds the episodes that were sampled for `step`, and returns the file's size.
  int64_t append(int64_t step, std::span<const OnlinePrompt* const> prompts,
                 std::span<const EpisodeGroup> groups);

 private:
  File file_;
};

}  // namespace prefopt
