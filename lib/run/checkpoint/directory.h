#pragma once

#include <vector>

#include "base/os/files.h"

namespace prefopt {

/// A run's `checkpoints/`. Entries that are not named like checkpoints are never touched.
class CheckpointDirectory {
 public:
  explicit CheckpointDirectory(fs::path folder) : folder_(std::move(folder)) {}

  /// The steps of the checkpoints that were finished, newest first.
  [[nodiscard]] std::vector<int64_t> steps() const;
  [[nodiscard]] fs::path path(int64_t step) const;
  /// The folder that a step's checkpoint is written in before commit().
  [[nodiscard]] fs::path partial_path(int64_t step) const;

  /// The folder of a TeacherArchive, which serves all the steps.
  [[nodiscard]] fs::path teacher_path() const { return folder_ / "teacher-states"; }
  void remove_teacher() const;

  /// Renames a step's partial checkpoint into place. Only then removes all but the newest `keep`.
  void commit(int64_t step, int64_t keep) const;
  /// Sets aside the damaged checkpoints after `step`, for a resume from it. The next commit removes them.
  void rewind_to(int64_t step) const;
  void clear() const;

 private:
  void remove(int64_t step) const;
  void remove_with_ending(std::string_view ending) const;

  fs::path folder_;
};

}  // namespace prefopt
