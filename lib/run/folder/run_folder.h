#pragma once

#include <optional>

#include "base/os/files.h"
#include "config/config.h"
#include "run/checkpoint/directory.h"
#include "train/dist/group.h"

namespace prefopt {

/// A run's folder, which the first rank manages. Nothing in it changes before claim(), so bad input leaves an
/// earlier run as it was.
class RunFolder {
 public:
  /// Refuses a folder that is in use, is not writable, or holds another config's run. It is a collective.
  RunFolder(const Config& config, Group& group);

  /// Whether a run with this config has finished here.
  [[nodiscard]] bool is_finished() const { return state_ == State::finished; }
  /// Whether a run with this config has begun here, so that its checkpoints can be used.
  [[nodiscard]] bool may_resume() const { return state_ == State::unfinished; }
  /// Makes claim() keep the metrics, and the checkpoints up to `step`.
  void resume_from(int64_t step) { resumed_step_ = step; }

  /// Claims the folder. The first call locks it, clears what an earlier run left, and saves the config. Every
  /// call refuses a disk with less than `bytes_needed` free. It is a collective.
  void claim(int64_t bytes_needed);
  /// Whether this rank has claimed the folder, and still owns it.
  [[nodiscard]] bool is_own() const;
  /// Throws a RunError if the claimed folder was removed or moved, since another run may be there by now.
  void require_own() const;
  /// Warns if the checkpoints may not fit on the disk. It does not refuse, since a short run writes none.
  void warn_of_space(int64_t result_bytes, int64_t checkpoint_bytes) const;
  /// Removes the run that this one overwrote. The first rank calls it once the new result is whole.
  void forget_replaced_run() const;
  /// Flushes the metrics to disk, so that a checkpoint is never ahead of them.
  void sync_metrics() const;

  /// The config as the user stated it, without the choices of a checkpoint that is resumed.
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const CheckpointDirectory& checkpoints() const { return checkpoints_; }
  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] fs::path ledger_path() const;
  /// The run's `model/` or `adapter/`.
  [[nodiscard]] fs::path result_path() const;
  /// The folder that the result is written in before it is renamed to result_path().
  [[nodiscard]] fs::path partial_result_path() const;

 private:
  enum class State : uint8_t { empty, unfinished, finished, replaced };

  [[nodiscard]] State examine() const;
  void set_aside_finished_run() const;
  void take(int64_t bytes_needed);
  void require_shared() const;
  void refuse_users_entries() const;
  void refuse_inputs_inside() const;
  void check_space(int64_t bytes_needed) const;
  void lock();
  [[noreturn]] void unwritable(std::string_view cause) const;

  const Config& config_;
  Group& group_;
  fs::path path_;
  CheckpointDirectory checkpoints_;
  std::optional<int64_t> resumed_step_;
  bool claimed_ = false;
  bool had_lock_file_ = false;  ///< whether some run had already made its lock file here
  State state_ = State::empty;
  std::optional<File> lock_;
  std::optional<File> directory_;  ///< the open folder, once this rank has taken it for this run
};

}  // namespace prefopt
