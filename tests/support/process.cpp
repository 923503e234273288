#include "support/process.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pty.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <thread>

#include "base/stopwatch.h"

namespace prefopt::test {
namespace {

std::vector<char*> pointers(std::vector<std::string>& strings) {
  std::vector<char*> list;
  list.reserve(strings.size() + 1);
  for (std::string& string : strings) list.push_back(string.data());
  list.push_back(nullptr);
  return list;
}

}  // namespace

Process::Process(std::vector<std::string> arguments, std::vector<std::string> variables, int error_descriptor,
                 const std::string& program) {
  arguments.insert(arguments.begin(), program);
  // The first of two equal names wins. Idle threads must not spin, since other tests run on the same cores.
  variables.insert(variables.end(),
                   {"HF_HUB_OFFLINE=1", "HF_HOME=" + scratch_.path("hf"),
                    "PREFOPT_CACHE=" + scratch_.path("cache"), "TERM=xterm", "OMP_WAIT_POLICY=passive"});
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, scratch_.write("out", "").c_str(),
                                   O_WRONLY | O_APPEND, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, scratch_.write("err", "").c_str(),
                                   O_WRONLY | O_APPEND, 0);
  if (error_descriptor >= 0) posix_spawn_file_actions_adddup2(&actions, error_descriptor, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  REQUIRE(::posix_spawn(&pid_, program.c_str(), &actions, &attributes, pointers(arguments).data(),
                        pointers(variables).data()) == 0);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
}

Process::~Process() {
  ::kill(-pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

std::vector<pid_t> Process::children() const {
  std::map<std::string, pid_t> by_rank;
  for (const fs::path& folder : fs::directory_iterator("/proc")) {
    const auto process = static_cast<pid_t>(std::strtol(folder.filename().c_str(), nullptr, 10));
    if (process == 0 || process == pid_ || ::getpgid(process) != pid_) continue;
    std::string rank;
    std::getline(std::ifstream(folder / "environ"), rank, '\0');
    by_rank[rank] = process;
  }
  std::vector<pid_t> ranks;
  for (const auto& entry : by_rank) ranks.push_back(entry.second);
  return ranks;
}

void Process::await(const std::string& text) const {
  const auto has_text = [&] { return contents(scratch_.path("err")).find(text) != std::string::npos; };
  wait_until([&] { return !is_running(pid_) || has_text(); });
  REQUIRE_THAT(contents(scratch_.path("err")), ContainsSubstring(text));
}

Outcome Process::finish() {
  int status = 0;
  wait_until([&] { return ::waitpid(pid_, &status, WNOHANG) != 0; });
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), contents(scratch_.path("out")),
          contents(scratch_.path("err"))};
}

Outcome run_prefopt(std::vector<std::string> arguments, std::vector<std::string> variables, bool terminal) {
  if (!terminal) return Process(std::move(arguments), std::move(variables)).finish();
  std::array<int, 2> ends{};
  const winsize size{24, 100, 0, 0};
  REQUIRE(::openpty(ends.data(), &ends[1], nullptr, nullptr, &size) == 0);
  Process process(std::move(arguments), std::move(variables), ends[1]);
  ::close(ends[1]);
  std::string err;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = ::read(ends[0], buffer.data(), buffer.size())) > 0;)
    err.append(buffer.data(), count);
  ::close(ends[0]);
  Outcome outcome = process.finish();
  outcome.err = err;
  return outcome;
}

std::string binary_path() { return PREFOPT_BINARY; }

bool is_running(pid_t process) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
  return !status.empty() && status.find(") Z ") == std::string::npos;
}

void wait_until(const std::function<bool()>& condition) {
  constexpr double kPatience = 120;
  for (const Stopwatch stopwatch; !condition(); sleep_for(0.002)) {
    if (stopwatch.seconds() > kPatience) FAIL("gave up waiting");
  }
}

void sleep_for(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

int free_port() {
  const int probe = ::socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  REQUIRE(::bind(probe, reinterpret_cast<sockaddr*>(&address), size) == 0);
  ::getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size);
  ::close(probe);
  return ntohs(address.sin_port);
}

}  // namespace prefopt::test
