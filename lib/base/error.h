#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <new>
#include <stdexcept>
#include <utility>

namespace prefopt {

/// The command, the config or an input is wrong: exit status 2. The message says what, where and what to do.
class InputError : public std::runtime_error {
 public:
  template <class... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}

  /// Puts `place` in front of the message.
  void add_place(std::string_view place) {
    std::runtime_error::operator=(std::runtime_error(fmt::format("{}: {}", place, what())));
  }
};

/// An input needs more work or memory than a stated limit allows.
class LimitExceeded : public InputError {
 public:
  using InputError::InputError;
};

/// The inputs were accepted but the run cannot go on: exit status 1.
class RunError : public std::runtime_error {
 public:
  template <class... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Standard output is closed, as when `head` has seen enough, so the command ends early.
struct OutputClosed : std::exception {
  int cause = errno;
};

/// Runs `work`, and puts `place` in front of the message of an InputError that it throws. The error keeps its
/// type.
template <class Work>
decltype(auto) at_place(std::string_view place, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (InputError& error) {
    error.add_place(place);
    throw;
  }
}

/// Runs `work`, which reads the input at `place`. Running out of memory becomes an InputError, since the
/// input is too large and no training setting would help.
template <class Work>
decltype(auto) while_reading(std::string_view place, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const std::bad_alloc&) {
    throw InputError("{}: memory ran out while it was read; check the file, or give the process more memory",
                     place);
  }
}

}  // namespace prefopt
