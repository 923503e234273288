#include "config/batch_size.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace prefopt {
namespace {

constexpr int64_t kDefaultEffectiveSize = 32;
/// GEMMs are at their full rate by these lengths; a longer stream only takes more memory.
constexpr int64_t kCpuTokens = 1024;
constexpr int64_t kGpuTokens = 8192;

}  // namespace

int64_t BatchSize::accumulation_steps() const { return divide_up(effective, micro_pairs); }

std::string BatchSize::describe() const {
  std::string arithmetic;
  if (micro_pairs < effective) {
    arithmetic = fmt::format(" = batch_size {} × gradient_accumulation_steps {}", micro_pairs,
                             effective / micro_pairs);
    if (effective % micro_pairs != 0) arithmetic += fmt::format(" + {}", effective % micro_pairs);
  }
  return fmt::format("effective batch size {}{}, in micro-batches of up to {} tokens", effective, arithmetic,
                     micro_tokens);
}

BatchSize derive_batch_size(const TrainingConfig& training, bool on_gpu) {
  const auto& size = training.batch_size;
  const auto& accumulation = training.gradient_accumulation_steps;
  const auto& stated = training.effective_batch_size;
  if (accumulation && !size && !stated) {
    throw InputError(
        "training.gradient_accumulation_steps alone does not say how large a step is; also set "
        "training.batch_size or training.effective_batch_size");
  }
  const int64_t effective =
      size && accumulation ? *size * *accumulation : stated.value_or(kDefaultEffectiveSize);
  if (size && accumulation && stated && *stated != effective) {
    throw InputError(
        "training.batch_size {} × training.gradient_accumulation_steps {} = {}, but "
        "training.effective_batch_size is {}; change one, or leave one out to have it derived",
        *size, *accumulation, effective, *stated);
  }
  const int64_t pairs = size ? std::min(*size, effective) : divide_up(effective, accumulation.value_or(1));
  if (accumulation && divide_up(effective, pairs) != *accumulation) {
    throw InputError(
        "no batch size cuts training.effective_batch_size {} into training.gradient_accumulation_steps {}; "
        "use {}, or leave it out",
        effective, *accumulation, divide_up(effective, pairs));
  }
  return {effective, pairs, training.micro_batch_tokens.value_or(on_gpu ? kGpuTokens : kCpuTokens)};
}

}  // namespace prefopt
