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
  /// `input` is all of its standard input. Throws a RunError if it cannot be started.
  Subprocess(std::vector<std::string> command, std::string_view input);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  /// Waits for up to a tenth of a second, and returns what it has printed. Nothing once it has ended and all
  /// has been read.
  std::optional<std::string> read();
  /// The bytes of the input that it has read.
  [[nodiscard]] int64_t input_read() const;
  /// After its end: how it failed, such as "exited with status 3", or an empty string.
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
  Descriptor lifeline_;  ///< a pipe to the guard, which closes when this process ends in any way
  pid_t guard_ = 0;      ///< the leader of the group, which kills it when `lifeline_` closes
  pid_t pid_ = 0;
  std::string failure_;
};

}  // namespace prefopt
