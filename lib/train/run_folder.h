#pragma once

#include <optional>

#include "base/files.h"
#include "base/json.h"
#include "config/config.h"
#include "dist/group.h"
#include "train/checkpoint/shelf.h"

namespace prefopt {

/// A run's folder, which the first rank looks after. Nothing in it changes before claim(), so bad input
/// leaves an earlier run as it was.
class RunFolder {
 public:
  /// A collective. Refuses a folder that is in use, cannot be written, or holds another config's run.
  RunFolder(const Config& config, Group& group);

  /// Whether this very run has finished here.
  [[nodiscard]] bool is_finished() const { return state_ == State::finished; }
  /// Whether it has begun here, so that the checkpoints are its own.
  [[nodiscard]] bool may_resume() const { return state_ == State::unfinished; }
  /// Has claim() keep the metrics, and the checkpoints up to that step.
  void resume_from(int64_t step) { resumed_step_ = step; }

  /// A collective. The first call takes the folder, clears what an earlier run left, and saves the config.
  /// Each refuses a disk with less than `bytes_needed` free, which would otherwise be found only after the
  /// training.
  void claim(int64_t bytes_needed);
  /// Throws a RunError if the folder that this rank took was removed or moved. Another run may be there by
  /// now.
  void require_own() const;
  /// Not a refusal, since a short run writes no checkpoint.
  void warn_of_space(int64_t result_bytes, int64_t checkpoint_bytes) const;
  /// So that a checkpoint is never ahead of them on the disk.
  void sync_metrics() const;
  /// A collective. Writes the model's card, the report, and last `summary.json`, whose presence marks the run
  /// as finished. Returns the summary as it was written.
  [[nodiscard]] Json finish(Json summary) const;
  /// Once the run has the folder, writes the report from what is `known` of its summary. It throws nothing.
  void report_so_far(const Json& known) const;

  [[nodiscard]] const CheckpointShelf& checkpoints() const { return checkpoints_; }
  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] fs::path ledger_path() const;
  [[nodiscard]] fs::path metrics_path() const;
  /// `model/` or `adapter/`.
  [[nodiscard]] fs::path result_path() const;
  /// Where that is written before it is renamed into place.
  [[nodiscard]] fs::path partial_result_path() const;

 private:
  enum class State : uint8_t { empty, unfinished, finished, replaced };

  [[nodiscard]] State examine() const;
  [[nodiscard]] bool is_own() const;
  void take(int64_t bytes_needed);
  void require_shared() const;
  void refuse_inputs_inside() const;
  void check_space(int64_t bytes_needed) const;
  void lock();
  [[noreturn]] void unwritable(std::string_view cause) const;

  const Config& config_;
  Group& group_;
  fs::path path_;
  CheckpointShelf checkpoints_;
  std::optional<int64_t> resumed_step_;
  bool claimed_ = false;
  bool owned_ = false;  ///< whether some run had made its lock file here
  State state_ = State::empty;
  std::optional<File> lock_;
  std::optional<File> directory_;  ///< once this rank has taken it, so that it is this run's
};

}  // namespace prefopt
