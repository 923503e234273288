#include "base/work_budget.h"

#include "base/error.h"

namespace prefopt {
namespace {

thread_local WorkBudget* current_allowance = nullptr;

}  // namespace

WorkBudget::WorkBudget(const char* who, int64_t steps)
    : who_(who),
      steps_(steps),
      bytes_left_(steps * kBytesPerStep),
      outer_(std::exchange(current_allowance, this)) {}

WorkBudget::~WorkBudget() { current_allowance = outer_; }

void WorkBudget::spend_bytes(uint64_t bytes) {
  WorkBudget* const allowance = current_allowance;
  if (allowance != nullptr && (allowance->bytes_left_ -= static_cast<int64_t>(bytes)) < 0)
    throw InputError("{} takes more than the limit of {} steps", allowance->who_, allowance->steps_);
}

}  // namespace prefopt
