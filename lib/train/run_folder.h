#pragma once

#include <optional>

#include "base/files.h"
#include "base/json.h"
#include "config/config.h"

namespace prefopt {

/// A run's folder. Nothing in it changes before claim(), so bad input leaves an earlier run as it was.
class RunFolder {
 public:
  /// Refuses a folder that is in use, cannot be written, or holds another config's run.
  explicit RunFolder(const Config& config);

  /// Whether this very run has finished here.
  [[nodiscard]] bool is_finished() const { return state_ == State::finished; }

  /// Takes the folder for this process, clears what an earlier run left, and saves the config. Refuses a disk
  /// with less than `bytes_needed` free, which would otherwise be found only after the training.
  void claim(int64_t bytes_needed);
  /// Writes `summary.json`, whose presence marks the run as finished.
  void finish(Json summary) const;

  [[nodiscard]] fs::path metrics_path() const;
  /// `model/` or `adapter/`.
  [[nodiscard]] fs::path result_path() const;
  /// Where that is written before it is renamed into place.
  [[nodiscard]] fs::path partial_result_path() const;

 private:
  enum class State : uint8_t { empty, unfinished, finished, replaced };

  [[nodiscard]] State examine() const;
  void refuse_inputs_inside() const;
  void check_writable() const;
  void check_space(int64_t bytes_needed) const;
  void lock();
  [[noreturn]] void unwritable(std::string_view cause) const;

  const Config& config_;
  fs::path path_;
  bool owned_ = false;  ///< whether some run had made its lock file here
  State state_ = State::empty;
  std::optional<File> lock_;
};

}  // namespace prefopt
