#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace prefopt {

/// Refuses a name or a path that is no program. `what` is its role, for the error.
void require_program(std::string_view what, const std::string& name);

/// A program that runs with no shell, in a process group of its own. That group is killed with this object,
/// or when this process dies. The program's standard error is this process's.
class Subprocess {
 public:
  /// Starts the program. Throws a RunError if it cannot. Each of `changes` to the environment is
  /// `NAME=VALUE`, or only a name to remove.
  explicit Subprocess(std::vector<std::string> command, std::vector<std::string> changes = {});
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  /// Queues input for the program. read() passes it on, so neither side can block the other.
  void send(std::string_view input);
  /// Ends the program's input after all that is queued.
  void close_input();
  /// Ends the input, and gives the program a moment to end by itself.
  void let_finish();
  /// Waits briefly and returns new output. Returns nothing once the program has ended and all is read.
  std::optional<std::string> read(int wait_milliseconds = 100);
  /// The number of input bytes that the program has read.
  [[nodiscard]] int64_t input_read() const;
  [[nodiscard]] bool has_read_all() const { return input_read() == written_ && queued_.empty(); }
  /// The way the program failed, such as "exited with status 3". Empty while it runs, or if it succeeded.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  struct Descriptor {
    Descriptor() = default;
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() { close(); }
    void close();
    int number = -1;
  };

  bool has_ended();
  void kill_group() const;

  void write_queued();

  Descriptor input_;
  Descriptor unread_;  ///< the other end of `input_`, held open so that a write never raises SIGPIPE
  std::string queued_;
  size_t queue_start_ = 0;
  int64_t written_ = 0;
  bool closes_input_ = false;
  Descriptor output_;
  Descriptor watchdog_pipe_;  ///< a pipe to the watchdog, which closes however this process ends
  pid_t watchdog_ = 0;        ///< a shell that kills the program's group when that pipe closes
  pid_t pid_ = 0;
  std::string failure_;
};

}  // namespace prefopt
