#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace prefopt {

/// Whether a program of that name or path can be started.
bool is_program(const std::string& name);

/// A program that runs with no shell, in a process group of its own. That group is killed with this object,
/// or when this process dies. The program's standard error is this process's.
class Subprocess {
 public:
  /// Starts the program with `input` as all of its standard input. Throws a RunError if it cannot.
  Subprocess(std::vector<std::string> command, std::string_view input);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  /// Waits up to 0.1 s and returns new output. Returns nothing once the program has ended and all is read.
  std::optional<std::string> read();
  /// The number of input bytes that the program has read.
  [[nodiscard]] int64_t input_read() const;
  /// The way the program failed, such as "exited with status 3". Empty while it runs, or if it succeeded.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  struct Descriptor {
    Descriptor() = default;
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    int number = -1;
  };

  bool has_ended();
  void kill_group() const;

  Descriptor input_;
  Descriptor output_;
  Descriptor watchdog_pipe_;  ///< a pipe to the watchdog, which closes however this process ends
  pid_t watchdog_ = 0;        ///< a shell that kills the program's group when that pipe closes
  pid_t pid_ = 0;
  std::string failure_;
};

}  // namespace prefopt
