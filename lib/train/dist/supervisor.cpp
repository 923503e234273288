#include "train/dist/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <vector>

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "base/error.h"
#include "base/os/files.h"
#include "train/dist/world.h"

namespace prefopt {
namespace {

/// How long the other ranks get to exit once one has failed. A rank that takes longer is stuck.
constexpr double kSecondsAfterFailure = 1;
constexpr double kSecondsAfterSuccess = 60;

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> own_arguments() {
  std::vector<std::string> arguments;
  std::ifstream command("/proc/self/cmdline");
  for (std::string argument; std::getline(command, argument, '\0');) {
    if (is_pipe(argument))
      throw InputError("{} is a pipe, which the ranks cannot read again; save it to a file", argument);
    arguments.push_back(argument);
  }
  return arguments;
}

pid_t start_rank(std::vector<std::string> variables) {
  // The first of two equal names wins.
  for (char** inherited = environ; *inherited != nullptr; ++inherited) variables.emplace_back(*inherited);
  std::vector<std::string> arguments = own_arguments();
  const std::string program = fs::read_symlink("/proc/self/exe");
  const std::vector<char*> argument_list = pointers_to(arguments);
  const std::vector<char*> variable_list = pointers_to(variables);

  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) throw RunError("cannot start a rank: {}", std::generic_category().message(errno));
  if (child > 0) return child;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() == parent) ::execve(program.c_str(), argument_list.data(), variable_list.data());
  ::_exit(kFailed);
}

class Ranks {
 public:
  explicit Ranks(int processes) {
    int port = 0;
    const int listener = listen_on_loopback(port);
    for (int rank = 0; rank < processes; ++rank) {
      running_[start_rank({fmt::format("RANK={}", rank), fmt::format("LOCAL_RANK={}", rank),
                           fmt::format("WORLD_SIZE={}", processes), fmt::format("MASTER_ADDR={}", kLoopback),
                           fmt::format("MASTER_PORT={}", port),
                           fmt::format("{}={}", kListenerVariable, listener)})] = rank;
    }
    ::close(listener);
  }

  int wait(const sigset_t& signals) {
    for (bool interrupted = false; !running_.empty();) {
      constexpr timespec kPoll{0, 100'000'000};
      const int number = ::sigtimedwait(&signals, nullptr, &kPoll);
      if (number == SIGINT && std::exchange(interrupted, true)) {
        status_ = 128 + SIGINT;
        send(SIGKILL);
      } else if (number > 0 && number != SIGCHLD) {
        send(SIGUSR1);  // The terminal has sent them SIGINT already, and a second would kill them.
      }
      reap();
      const double grace = status_ == 0 || status_ == kStopped ? kSecondsAfterSuccess : kSecondsAfterFailure;
      if (since_end_ && since_end_->seconds() > grace) send(SIGKILL);
    }
    return status_;
  }

 private:
  void send(int number) {
    killed_ |= number == SIGKILL;
    for (const auto& entry : running_) ::kill(entry.first, number);
  }

  void reap() {
    int outcome = 0;
    for (pid_t child = 0; (child = ::waitpid(-1, &outcome, WNOHANG)) > 0;) {
      const auto ended = running_.extract(child);
      if (ended.empty()) continue;
      if (WIFSIGNALED(outcome) && !killed_ && WTERMSIG(outcome) != SIGINT) {
        show_error(
            fmt::format("rank {} died of signal {} ({}){}", ended.mapped(), WTERMSIG(outcome),
                        ::strsignal(WTERMSIG(outcome)),
                        WTERMSIG(outcome) == SIGKILL ? ", as the system sends when memory runs out" : ""));
      }
      if (status_ == 0 && !killed_) status_ = WIFEXITED(outcome) ? WEXITSTATUS(outcome) : kFailed;
      if (!since_end_) since_end_.emplace();
    }
  }

  std::map<pid_t, int> running_;
  int status_ = 0;                      ///< the exit status of the first rank that failed
  std::optional<Stopwatch> since_end_;  ///< the time since the first rank ended
  bool killed_ = false;
};

}  // namespace

void supervise_ranks(int processes) {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGCHLD);
  std::signal(SIGCHLD, SIG_DFL);  // If SIGCHLD stays ignored, children leave no exit status.
  for (const int number : stop_signals()) ::sigaddset(&signals, number);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::exit(Ranks(processes).wait(signals));
}

}  // namespace prefopt
