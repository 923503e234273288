#pragma once

#include <csignal>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace prefopt {

inline constexpr int kFailed = 1;
inline constexpr int kWrongInput = 2;
/// The exit status of a stopped run (EX_TEMPFAIL): the same command resumes it.
inline constexpr int kStopped = 75;

/// Thrown when a run was asked to stop and has saved its work.
class Stopped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::string_view kStoppedEarly =
    "stopped on request, before any new work; the same command carries on";

/// The signals that stop a run: SIGTERM, SIGUSR1, SIGINT and, unless it is ignored as under nohup, SIGHUP.
std::vector<int> stop_signals();
/// Makes the stop signals end the process at once, with status kStopped.
void handle_stop_signals();
/// Makes the stop signals only set stop_requested(). A second Ctrl-C still kills.
void defer_stop_signals();
bool stop_requested();
/// Sets stop_requested(), as a deferred signal does.
void request_stop();

}  // namespace prefopt
