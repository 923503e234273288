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
/// Writes a warning that no WarningLog keeps, since a run's report finds the same from its figures.
void warn_in_passing(std::string_view message);
/// Writes "error: ...", which is never silenced.
void show_error(std::string_view message);
/// Silences all but errors. Every rank but the first calls it, since it would only repeat the first.
void silence_notices();
bool notices_are_silenced();

/// While one lives, notices, warnings and progress are dropped, since they might tell of a private run's
/// rows. So a line that someone adds to that work stays hidden, unless it is a public_notice().
class WithheldLog {
 public:
  explicit WithheldLog(bool withholds);
  WithheldLog(const WithheldLog&) = delete;
  WithheldLog& operator=(const WithheldLog&) = delete;
  ~WithheldLog();

 private:
  int count_;
};
/// A notice that depends on nothing private, and so passes a WithheldLog.
void public_notice(std::string_view message);

/// Keeps each distinct warning of the process while it lives. There is one at a time.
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
  /// `untimed` is a count with no estimate of the time left.
  enum class Unit : uint8_t { count, bytes, untimed };

  /// `done` is what an earlier attempt finished, and does not count towards the rate.
  Progress(std::string label, int64_t total, Unit unit = Unit::count, int64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Takes the bar off the screen.
  ~Progress();

  /// In a log this writes a line every four seconds at most.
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

/// Says every four seconds what is going on, for work that cannot count its progress. It keeps quiet when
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
