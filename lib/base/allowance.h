#pragma once

#include <cstdint>

namespace prefopt {

/// Bounds the work that a stranger's program, such as a chat template or a tokenizer's regular expression,
/// may do on this thread while the object lives.
class Allowance {
 public:
  /// `who` starts the message, as in "the template".
  Allowance(const char* who, int64_t steps);
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance();

  /// Reading or copying so many bytes costs one step.
  static constexpr int64_t kBytesPerStep = 64;

  /// Throws an InputError once this thread's allowance is used up. Does nothing if the thread has none.
  static void spend_bytes(uint64_t bytes);
  static void spend_steps(uint64_t steps) { spend_bytes(steps * kBytesPerStep); }

 private:
  const char* who_;
  int64_t steps_;
  int64_t bytes_left_;
  Allowance* outer_;
};

}  // namespace prefopt
