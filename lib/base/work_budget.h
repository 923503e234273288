#pragma once

#include <cstdint>

namespace prefopt {

/// Limits the work that an untrusted program, such as a chat template or a tokenizer's regular expression,
/// may do on this thread while the object lives.
class WorkBudget {
 public:
  /// Allows `steps` steps. `who` names the program in the error message, as in "the template".
  WorkBudget(const char* who, int64_t steps);
  WorkBudget(const WorkBudget&) = delete;
  WorkBudget& operator=(const WorkBudget&) = delete;
  ~WorkBudget();

  /// The number of bytes read or copied that count as one step.
  static constexpr int64_t kBytesPerStep = 64;

  /// Charges this thread's budget, if it has one. Throws LimitExceeded once the budget is used up.
  static void spend_bytes(uint64_t bytes);
  static void spend_steps(uint64_t steps) { spend_bytes(steps * kBytesPerStep); }

 private:
  const char* who_;
  int64_t steps_;
  int64_t bytes_left_;
  WorkBudget* outer_;
};

}  // namespace prefopt
