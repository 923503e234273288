#include "base/console/stop.h"

#include <unistd.h>

#include <atomic>

#include "base/console/progress.h"

namespace prefopt {
namespace {

std::atomic<bool> deferred = false;
std::atomic<bool> requested = false;

void signal_safe_notice(std::string_view line) {
  const int saved = errno;
  for (const std::string_view part : {line, std::string_view("\n")}) {
    if (notices_are_silenced() || ::write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  errno = saved;
}

void on_signal(int /*number*/) {
  if (!deferred) {
    signal_safe_notice(kStoppedEarly);
    ::_exit(kStopped);
  }
  if (!requested.exchange(true))
    signal_safe_notice("asked to stop: finishing this step and saving; a second Ctrl-C kills");
}

}  // namespace

std::vector<int> stop_signals() {
  struct sigaction hangup{};
  ::sigaction(SIGHUP, nullptr, &hangup);
  std::vector<int> numbers{SIGTERM, SIGUSR1, SIGINT};
  if (hangup.sa_handler != SIG_IGN) numbers.push_back(SIGHUP);
  return numbers;
}

void handle_stop_signals() {
  sigset_t all;
  ::sigemptyset(&all);
  for (const int number : stop_signals()) {
    struct sigaction action{};
    action.sa_handler = on_signal;
    action.sa_flags = static_cast<int>(SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0));
    ::sigaction(number, &action, nullptr);
    ::sigaddset(&all, number);
  }
  // A supervisor starts its ranks with these signals blocked, so that none is lost while the libraries load.
  ::pthread_sigmask(SIG_UNBLOCK, &all, nullptr);
}

void defer_stop_signals() { deferred = true; }

void request_stop() { requested = true; }

bool stop_requested() { return requested; }

}  // namespace prefopt
