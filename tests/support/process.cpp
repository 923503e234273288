#include "support/process.h"

#include <fcntl.h>
#include <pty.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "support/files.h"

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

Outcome run_prefopt(std::vector<std::string> arguments, std::vector<std::string> variables, bool terminal) {
  const Scratch scratch;
  arguments.insert(arguments.begin(), PREFOPT_BINARY);
  // The first of two equal names wins.
  variables.insert(variables.end(), {"HF_HUB_OFFLINE=1", "HF_HOME=" + scratch.path("hf"),
                                     "PREFOPT_CACHE=" + scratch.path("cache"), "TERM=xterm"});
  std::array<int, 2> ends{};
  const winsize size{24, 100, 0, 0};
  REQUIRE((terminal ? ::openpty(ends.data(), &ends[1], nullptr, nullptr, &size) : ::pipe(ends.data())) == 0);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, scratch.path("out").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  REQUIRE(::posix_spawn(&child, PREFOPT_BINARY, &actions, nullptr, pointers(arguments).data(),
                        pointers(variables).data()) == 0);
  posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);

  std::string err;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = ::read(ends[0], buffer.data(), buffer.size())) > 0;)
    err.append(buffer.data(), count);
  ::close(ends[0]);
  int status = 0;
  ::waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), contents(scratch.path("out")), err};
}

}  // namespace prefopt::test
