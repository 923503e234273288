#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/stopwatch.h"

namespace prefopt {

/// One line on standard error, over any bar that is showing.
void notice(std::string_view message);
/// The same as "warning: ...", which a WarningLog keeps.
void warn(std::string_view message);
/// A warning that no WarningLog keeps, since a run's report finds the same from its figures.
void warn_in_passing(std::string_view message);
/// "error: ...", which is never silenced.
void show_error(std::string_view message);
/// For every rank but the first, which would only repeat it.
void silence_notices();
bool notices_are_silenced();

/// Keeps each distinct warning of the process while it lives. There is one at a time.
class WarningLog {
 public:
  WarningLog();
  WarningLog(const WarningLog&) = delete;
  WarningLog& operator=(const WarningLog&) = delete;
  ~WarningLog();

  /// Adds a warning that was shown elsewhere or earlier. Each of these does nothing if there is no log.
  static void add(const std::string& message);
  /// In order. After the first hundred, one more says that there were others.
  static std::vector<std::string> messages();
};

/// "1.4 GB", in powers of ten.
std::string format_bytes(int64_t bytes);
/// "0:42", "12:05" or "3:12:05".
std::string format_duration(double seconds);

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

/// For work that cannot count its progress. While it lives, a line every four seconds says what is going on,
/// unless something else was shown or a newer one lives.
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
