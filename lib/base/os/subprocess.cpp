#include "base/os/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/os/files.h"
#include "base/os/machine.h"
#include "base/stopwatch.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

/// Starts a program as the leader of a new process group. Returns an errno, or 0.
int spawn(std::vector<std::string> command, std::vector<std::string> changes, int input, int output,
          pid_t& started) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t ignored;
  ::sigemptyset(&ignored);
  for (const int number : {SIGPIPE, SIGXFSZ}) ::sigaddset(&ignored, number);
  ::posix_spawnattr_setsigdefault(&attributes, &ignored);
  ::posix_spawnattr_setpgroup(&attributes, 0);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::vector<char*> variables;
  const auto name_in = [](std::string_view variable) { return variable.substr(0, variable.find('=')); };
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::ranges::count(changes, name_in(*variable), name_in) == 0) variables.push_back(*variable);
  }
  for (std::string& change : changes) {
    if (name_in(change) != change) variables.push_back(change.data());
  }
  variables.push_back(nullptr);
  const int cause =
      ::posix_spawnp(&started, arguments[0], &actions, &attributes, arguments.data(), variables.data());
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  return cause;
}

bool is_program(const std::string& name) {
  const auto runs = [](const fs::path& path) {
    std::error_code unreadable;
    return fs::is_regular_file(path, unreadable) && ::access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runs(name);
  std::istringstream folders(environment("PATH").value_or("/bin:/usr/bin"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (runs(fs::path(folder) / name)) return true;
  }
  return false;
}

}  // namespace

void require_program(std::string_view what, const std::string& name) {
  if (is_program(name)) return;
  throw InputError(
      "{} \"{}\" is not found, or is not executable; no shell reads the command, so list each word apart, as "
      "in "
      "{{command: [python3, program.py]}}",
      what, excerpt(name));
}

void Subprocess::Descriptor::close() {
  if (number >= 0) ::close(std::exchange(number, -1));
}

Subprocess::Subprocess(std::vector<std::string> command, std::vector<std::string> changes) {
  const auto require = [&](bool succeeded, int cause) {
    if (!succeeded) throw RunError("cannot start {}: {}", command[0], std::generic_category().message(cause));
  };
  const auto open_pipe = [&](Descriptor& read, Descriptor& written) {
    std::array<int, 2> ends{};
    const bool has_pipe = ::pipe2(ends.data(), O_CLOEXEC) == 0;
    require(has_pipe, errno);
    std::tie(read.number, written.number) = std::pair(ends[0], ends[1]);
  };
  Descriptor printed, watched;
  open_pipe(unread_, input_);
  ::fcntl(input_.number, F_SETFL, O_NONBLOCK);
  open_pipe(output_, printed);
  open_pipe(watched, watchdog_pipe_);

  std::signal(SIGCHLD, SIG_DFL);  // An inherited SIG_IGN would discard the exit status.
  int cause = spawn(command, std::move(changes), unread_.number, printed.number, pid_);
  require(cause == 0, cause);
  cause = spawn(
      {"/bin/sh", "-c", fmt::format("trap '' TERM INT HUP USR1; read -r line; kill -s KILL -- -{}", pid_)},
      {}, watched.number, STDERR_FILENO, watchdog_);
  if (cause != 0) kill_group();
  require(cause == 0, cause);
}

Subprocess::~Subprocess() { kill_group(); }

void Subprocess::kill_group() const {
  // The program has not been reaped, so its pid still names its group.
  ::kill(-pid_, SIGKILL);
  for (const pid_t child : {watchdog_, pid_}) {
    if (child > 0 && ::kill(child, SIGKILL) == 0) ::waitpid(child, nullptr, 0);
  }
}

bool Subprocess::has_ended() {
  siginfo_t outcome{};
  if (::waitid(P_PID, pid_, &outcome, WEXITED | WNOHANG | WNOWAIT) != 0 || outcome.si_pid == 0) return false;
  if (outcome.si_code != CLD_EXITED) {
    failure_ = fmt::format("died of signal {} ({})", outcome.si_status, ::strsignal(outcome.si_status));
  } else if (outcome.si_status != 0) {
    failure_ = fmt::format("exited with status {}", outcome.si_status);
  }
  return true;
}

void Subprocess::write_queued() {
  if (!queued_.empty()) {
    const auto count =
        std::max<ssize_t>(::write(input_.number, &queued_[queue_start_], queued_.size() - queue_start_), 0);
    written_ += count;
    queue_start_ += count;
  }
  if (queue_start_ < queued_.size()) return;
  queued_.clear();
  queue_start_ = 0;
  if (closes_input_) input_.close();
}

void Subprocess::send(std::string_view input) {
  queued_ += input;
  write_queued();
}

void Subprocess::close_input() {
  closes_input_ = true;
  write_queued();
}

void Subprocess::let_finish() {
  close_input();
  for (const Stopwatch waited; waited.seconds() < 1;) {
    if (!read()) return;
  }
}

std::optional<std::string> Subprocess::read(int wait_milliseconds) {
  // Wait for the program's exit and not for EOF, since a process that it started may keep the pipe open.
  const bool had_ended = has_ended();
  std::array<pollfd, 2> wanted{
      {{output_.number, POLLIN, 0}, {queued_.empty() ? -1 : input_.number, POLLOUT, 0}}};
  const bool is_ready =
      ::poll(wanted.data(), wanted.size(), had_ended ? 0 : wait_milliseconds) > 0 && wanted[0].revents != 0;
  write_queued();
  std::string piece(size_t{1} << 16, '\0');
  piece.resize(is_ready ? std::max<ssize_t>(::read(output_.number, piece.data(), piece.size()), 0) : 0);
  if (piece.empty() && had_ended) return std::nullopt;
  if (piece.empty() && is_ready) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  return piece;
}

int64_t Subprocess::input_read() const {
  int unread = 0;
  ::ioctl(unread_.number, FIONREAD, &unread);
  return written_ - unread;
}

}  // namespace prefopt
