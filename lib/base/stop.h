#pragma once

#include <csignal>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace prefopt {

inline constexpr int kFailed = 1;
inline constexpr int kWrongInput = 2;
/// EX_TEMPFAIL: the same command will carry on.
inline constexpr int kStopped = 75;

/// The run was asked to stop, and has saved all that it did.
class Stopped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::string_view kStoppedEarly =
    "stopped on request, before any new work; the same command carries on";

/// SIGTERM, SIGUSR1, SIGINT and, unless it is ignored as under nohup, SIGHUP.
std::vector<int> stop_signals();
/// From here on, those end the process at once with kStopped.
void handle_stop_signals();
/// From here on they only make stop_requested() true. A second Ctrl-C still kills.
void defer_stop_signals();
bool stop_requested();

}  // namespace prefopt
