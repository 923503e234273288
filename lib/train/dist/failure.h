#pragma once

#include <exception>
#include <string>

namespace prefopt {

/// The exit status and the message of a process that did not finish its work.
struct Failure {
  int status;
  std::string message;

  /// The failure that a user sees for an exception. It never has a stack trace.
  static Failure of(const std::exception& error);

  [[nodiscard]] std::string first_line() const { return message.substr(0, message.find('\n')); }
  /// The whole message on one line. c10d puts the cause of an error on its later lines.
  [[nodiscard]] std::string on_one_line() const;
  void show() const;
};

}  // namespace prefopt
