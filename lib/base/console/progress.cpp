#include "base/console/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <optional>

#include "base/arithmetic.h"
#include "base/console/terminal.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

bool on_terminal() { return is_terminal(STDERR_FILENO); }

constexpr double kSecondsBetweenLines = 4;

std::atomic<bool> silenced = false;
std::atomic<int> withheld_logs = 0;
std::atomic<Stopwatch> since_output;
std::atomic<const Waiting*> newest_wait = nullptr;
std::mutex warnings_mutex;
std::optional<std::vector<std::string>> kept_warnings;

/// Writes to standard error. A failure is ignored, since a broken log must not end a run.
void show_always(std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
  since_output = Stopwatch();
}

void show(std::string_view text) {
  if (!silenced && withheld_logs == 0) show_always(text);
}

std::string line_of(std::string_view label, std::string_view message) {
  return fmt::format("{}{}{}\n", on_terminal() ? kClearLine : "", label, printable(message));
}

}  // namespace

void silence_notices() { silenced = true; }
bool notices_are_silenced() { return silenced; }

void show_error(std::string_view message) {
  show_always(line_of(coloured("error: ", Colour::red, STDERR_FILENO), message));
}

void notice(std::string_view message) { show(line_of("", message)); }

void warn(std::string_view message) {
  warn_unrecorded(message);
  if (withheld_logs == 0) WarningLog::add(printable(message));
}

void warn_unrecorded(std::string_view message) {
  show(line_of(coloured("warning: ", Colour::yellow, STDERR_FILENO), message));
}

WithheldLog::WithheldLog(bool withholds) : count_(withholds ? 1 : 0) { withheld_logs += count_; }
WithheldLog::~WithheldLog() { withheld_logs -= count_; }

void public_notice(std::string_view message) {
  if (!silenced) show_always(line_of("", message));
}

WarningLog::WarningLog() {
  const std::scoped_lock lock(warnings_mutex);
  kept_warnings.emplace();
}

WarningLog::~WarningLog() {
  const std::scoped_lock lock(warnings_mutex);
  kept_warnings.reset();
}

void WarningLog::add(const std::string& message) {
  constexpr size_t kMostKept = 100;
  const std::scoped_lock lock(warnings_mutex);
  if (!kept_warnings) return;
  std::vector<std::string>& kept = *kept_warnings;
  if (kept.size() > kMostKept || std::ranges::count(kept, message) > 0) return;
  kept.push_back(kept.size() < kMostKept ? message : "there were more warnings, which only the log has");
}

std::vector<std::string> WarningLog::messages() {
  const std::scoped_lock lock(warnings_mutex);
  return kept_warnings.value_or(std::vector<std::string>());
}

Progress::Progress(std::string label, int64_t total, Unit unit, int64_t done)
    : label_(std::move(label)), total_(std::max<int64_t>(total, 1)), unit_(unit), done_at_start_(done) {
  report(done, "", false);
}

Progress::~Progress() {
  if (on_terminal()) show(kClearLine);
}

void Progress::advance_to(int64_t done) {
  if (since_shown_.seconds() >= (on_terminal() ? 0.1 : kSecondsBetweenLines)) report(done, "", true);
}

void Progress::report(int64_t done, std::string_view detail, bool log) {
  const bool terminal = on_terminal();
  if (!terminal && !log) return;
  since_shown_ = {};
  std::string text = unit_ == Unit::bytes ? fmt::format("{}/{}", format_bytes(done), format_bytes(total_))
                                          : fmt::format("{}/{}", done, total_);
  if (!detail.empty()) text += fmt::format("  {}", detail);
  if (done > done_at_start_ && unit_ != Unit::untimed) {
    const double left =
        since_start_.seconds() * ratio(std::max<int64_t>(total_ - done, 0), done - done_at_start_);
    text += fmt::format("  {} left", format_duration(left));
  }
  if (!terminal) {
    notice(fmt::format("{} {}", label_, text));
    return;
  }
  // A line that wraps cannot be redrawn, so the bar takes only the room that the text leaves.
  const int64_t columns = terminal_columns(STDERR_FILENO, 80) - 1;
  const int64_t width = std::min<int64_t>(columns - std::ssize(label_) - std::ssize(text) - 4, 30);
  if (width >= 5) {
    text = fmt::format("[{:<{}}] {}", std::string(width * std::min(done, total_) / total_, '='), width, text);
  }
  show(fmt::format("{}{:.{}}", kClearLine, printable(fmt::format("{} {}", label_, text)), columns));
}

Waiting::Waiting(std::string label)
    : outer_(newest_wait.exchange(this)),
      thread_([this, label = std::move(label)](const std::stop_token& stop) {
        const Stopwatch since_start;
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any woken;
        while (!woken.wait_for(lock, stop, std::chrono::milliseconds(250),
                               [&] { return stop.stop_requested(); })) {
          // Work that takes under a second is not worth a line.
          if (newest_wait != this || since_start.seconds() < 1 ||
              since_output.load().seconds() < kSecondsBetweenLines)
            continue;
          const std::string text = fmt::format("{} ({})", label, format_duration(since_start.seconds()));
          show(on_terminal() ? fmt::format("{}{:.{}}", kClearLine, printable(text),
                                           terminal_columns(STDERR_FILENO, 80) - 1)
                             : line_of("", text));
        }
        if (on_terminal() && since_start.seconds() >= 1) show(kClearLine);
      }) {}

Waiting::~Waiting() { newest_wait = outer_; }

}  // namespace prefopt
