#pragma once

#include <vector>

#include "base/files.h"

namespace prefopt {

/// A run's `checkpoints/`. Only what is named as a checkpoint is ever touched there.
class CheckpointShelf {
 public:
  explicit CheckpointShelf(fs::path folder) : folder_(std::move(folder)) {}

  /// Of the checkpoints that were finished, newest first.
  [[nodiscard]] std::vector<int64_t> steps() const;
  [[nodiscard]] fs::path path(int64_t step) const;
  /// Where one is written.
  [[nodiscard]] fs::path partial_path(int64_t step) const;

  /// Renames the partial one into place. Only then removes all but the newest `keep`.
  void commit(int64_t step, int64_t keep) const;
  /// For a run that resumes from `step`: the newer ones are damaged, and are set aside until the next commit.
  void rewind_to(int64_t step) const;
  void clear() const;

 private:
  void remove(int64_t step) const;
  void remove_with_ending(std::string_view ending) const;

  fs::path folder_;
};

}  // namespace prefopt
