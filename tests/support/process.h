#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "support/files.h"

namespace prefopt::test {

struct Outcome {
  int status;  ///< or the signal that killed it, negated
  std::string out;
  std::string err;
};

std::string binary_path();

/// The built binary or another program, running in a process group of its own. It is offline unless
/// `variables` (each NAME=VALUE) say otherwise. What is left of the group is killed with this object.
class Process {
 public:
  /// Its standard error goes to `error_descriptor`, if one is given.
  explicit Process(std::vector<std::string> arguments, std::vector<std::string> variables = {},
                   int error_descriptor = -1, const std::string& program = binary_path());
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// The ranks that it has started, in order.
  [[nodiscard]] std::vector<pid_t> children() const;
  /// Waits until its standard error has `text`.
  void await(const std::string& text) const;
  /// Fails the test if it has not ended within a generous time.
  Outcome finish();

 private:
  Scratch scratch_;
  pid_t pid_ = 0;
};

/// With `terminal`, its standard error is a pseudo-terminal of 100 columns.
Outcome run_prefopt(std::vector<std::string> arguments, std::vector<std::string> variables = {},
                    bool terminal = false);

/// False for a zombie too.
bool is_running(pid_t process);
/// Polls, and fails the test if `condition` does not come true within a generous time.
void wait_until(const std::function<bool()>& condition);
void sleep_for(double seconds);
/// On loopback.
int free_port();

}  // namespace prefopt::test
