#include "base/allowance.h"

#include "base/error.h"

namespace prefopt {
namespace {

thread_local Allowance* current_allowance = nullptr;

}  // namespace

Allowance::Allowance(const char* who, int64_t steps)
    : who_(who),
      steps_(steps),
      bytes_left_(steps * kBytesPerStep),
      outer_(std::exchange(current_allowance, this)) {}

Allowance::~Allowance() { current_allowance = outer_; }

void Allowance::spend_bytes(uint64_t bytes) {
  Allowance* const allowance = current_allowance;
  if (allowance != nullptr && (allowance->bytes_left_ -= static_cast<int64_t>(bytes)) < 0)
    throw InputError("{} takes more than the limit of {} steps", allowance->who_, allowance->steps_);
}

}  // namespace prefopt
