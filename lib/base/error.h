#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <new>
#include <stdexcept>
#include <utility>

namespace prefopt {

/// A wrong command, config or input: exit status 2. The message says what, where and what to do.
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

/// An input that needs more work or memory than a stated limit allows.
class LimitExceeded : public InputError {
 public:
  using InputError::InputError;
};

/// A failure after the inputs were accepted: exit status 1.
class RunError : public std::runtime_error {
 public:
  template <class... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Ends a command early when standard output is closed, as by `head`.
struct OutputClosed : std::exception {
  int cause = errno;
};

/// Runs `work`, and prefixes `place` to the message of any InputError, which keeps its type.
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
