#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/quantities.h"
#include "base/stopwatch.h"

namespace prefopt {

/// Writes one line on standard error, over any progress bar.
void notice(std::string_view message);
/// Writes "warning: ...", which a WarningLog keeps.
void warn(std::string_view message);
/// Writes a warning that no WarningLog keeps, for cases that a run's report derives from its metrics.
void warn_unrecorded(std::string_view message);
/// Writes "error: ...", which is never silenced.
void show_error(std::string_view message);
/// Silences all but errors. Every rank but the first calls it, since it would only repeat the first.
void silence_notices();
bool notices_are_silenced();

/// Drops notices, warnings and progress while it lives, since they might reveal a private run's rows.
/// Only errors and public_notice() get through, so a newly added line is hidden by default.
class WithheldLog {
 public:
  explicit WithheldLog(bool withholds);
  WithheldLog(const WithheldLog&) = delete;
  WithheldLog& operator=(const WithheldLog&) = delete;
  ~WithheldLog();

 private:
  int count_;
};
/// Writes a notice that depends on nothing private, even under a WithheldLog.
void public_notice(std::string_view message);

/// Keeps each distinct warning of the process while it lives. Only one may exist at a time.
class WarningLog {
 public:
  WarningLog();
  WarningLog(const WarningLog&) = delete;
  WarningLog& operator=(const WarningLog&) = delete;
  ~WarningLog();

  /// Adds a warning that was shown elsewhere or earlier. It does nothing if there is no log.
  static void add(const std::string& message);
  /// The warnings in order. After the first hundred, one more says that there were others.
  static std::vector<std::string> messages();
};

/// A task's progress on standard error: a bar redrawn in place on a terminal, and plain lines anywhere else.
class Progress {
 public:
  /// The unit of the total. `untimed` is a count with no estimate of the time left.
  enum class Unit : uint8_t { count, bytes, untimed };

  /// Starts at `done`, the work of an earlier attempt, which does not count towards the rate.
  Progress(std::string label, int64_t total, Unit unit = Unit::count, int64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Takes the bar off the screen.
  ~Progress();

  /// Updates the progress. In a log, it writes a line every four seconds at most.
  void advance_to(int64_t done);
  /// Shows `detail` beside the bar. In a log this writes a line only if `log` is set.
  void report(int64_t done, std::string_view detail, bool log);

 private:
  std::string label_;
  int64_t total_;
  Unit unit_;
  int64_t done_at_start_;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

/// Prints a label every four seconds, for work that cannot count its progress. It stays quiet when
/// something else was just shown, or while a newer Waiting lives.
class Waiting {
 public:
  explicit Waiting(std::string label);
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();

 private:
  const Waiting* outer_;
  std::jthread thread_;
};

}  // namespace prefopt
