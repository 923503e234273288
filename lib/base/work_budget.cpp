#include "base/work_budget.h"

#include "base/error.h"

namespace prefopt {
namespace {

thread_local WorkBudget* current_budget = nullptr;

}  // namespace

WorkBudget::WorkBudget(const char* who, int64_t steps)
    : who_(who),
      steps_(steps),
      bytes_left_(steps * kBytesPerStep),
      outer_(std::exchange(current_budget, this)) {}

WorkBudget::~WorkBudget() { current_budget = outer_; }

void WorkBudget::spend_bytes(uint64_t bytes) {
  WorkBudget* const budget = current_budget;
  if (budget == nullptr) return;
  budget->bytes_left_ -= static_cast<int64_t>(bytes);
  if (budget->bytes_left_ < 0)
    throw LimitExceeded("{} takes more than the limit of {} steps", budget->who_, budget->steps_);
}

}  // namespace prefopt
