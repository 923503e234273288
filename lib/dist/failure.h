#pragma once

#include <exception>
#include <string>

namespace prefopt {

/// How a process ends that did not finish its work.
struct Failure {
  int status;
  std::string message;

  /// What a user is told of an exception: never a stack trace.
  static Failure of(const std::exception& error);

  [[nodiscard]] std::string first_line() const { return message.substr(0, message.find('\n')); }
  void show() const;
};

}  // namespace prefopt
