#include "config/batch_size.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/quantities.h"
#include "config/limits.h"

namespace prefopt {
namespace {

constexpr int64_t kDefaultEffectiveSize = 32;
/// Default tokens in a micro-batch. GEMMs reach their full rate by these lengths; more only takes memory.
constexpr int64_t kCpuTokens = 1024;
constexpr int64_t kGpuTokens = 8192;

std::string times_ranks(int64_t ranks) { return ranks > 1 ? fmt::format(" × {} ranks", ranks) : ""; }

void require_product(const TrainingConfig& training, int64_t ranks) {
  const auto& size = training.batch_size;
  const auto& accumulation = training.gradient_accumulation_steps;
  const auto& stated = training.effective_batch_size;
  if (!size || !accumulation || !stated) return;
  const int64_t each = *size * *accumulation;
  if (*stated % ranks == 0 && *stated / ranks == each) return;
  throw InputError(
      "training.batch_size {} × training.gradient_accumulation_steps {}{} = {}, but "
      "training.effective_batch_size is {}; change one, or leave one out to have it derived",
      *size, *accumulation, times_ranks(ranks), each * ranks, *stated);
}

}  // namespace

int64_t BatchSize::even_pairs() const { return std::min(micro_pairs, divide_up(effective, ranks)); }

int64_t BatchSize::accumulation_steps() const { return divide_up(effective, even_pairs() * ranks); }

std::string BatchSize::describe() const {
  const int64_t per_micro_step = even_pairs() * ranks;
  std::string arithmetic = ranks > 1 ? fmt::format(" over {} ranks", ranks) : "";
  if (per_micro_step <= effective && even_pairs() < effective) {
    arithmetic = fmt::format(" = batch_size {} × gradient_accumulation_steps {}{}", even_pairs(),
                             effective / per_micro_step, times_ranks(ranks));
    if (effective % per_micro_step != 0) arithmetic += fmt::format(" + {}", effective % per_micro_step);
  }
  return fmt::format(
      "effective batch size {}{}, in micro-batches of up to {}{}", effective, arithmetic,
      counted(micro_tokens, "token"),
      shared_tokens > 0 ? fmt::format(", or {} behind a long shared prefix", shared_tokens) : "");
}

bool grows_with_ranks(const TrainingConfig& training) {
  return training.batch_size && training.gradient_accumulation_steps && !training.effective_batch_size;
}

int64_t effective_batch_size(const TrainingConfig& training, int64_t ranks) {
  if (!grows_with_ranks(training)) return training.effective_batch_size.value_or(kDefaultEffectiveSize);
  return training.batch_size.value_or(1) * training.gradient_accumulation_steps.value_or(1) * ranks;
}

void check_batch_size(const TrainingConfig& training) {
  const auto& size = training.batch_size;
  const auto& accumulation = training.gradient_accumulation_steps;
  const auto& stated = training.effective_batch_size;
  if (!accumulation) return;
  if (size) {
    const int64_t each = *size * *accumulation;
    if (each > kLargestCount)
      throw InputError("training.batch_size × training.gradient_accumulation_steps is above {}; lower one",
                       kLargestCount);
    if (stated && *stated % each != 0) require_product(training, 1);
    return;
  }
  if (!stated) {
    throw InputError(
        "training.gradient_accumulation_steps alone does not say how large a step is; also set "
        "training.batch_size or training.effective_batch_size");
  }
  if (const int64_t possible = divide_up(*stated, divide_up(*stated, *accumulation));
      possible != *accumulation) {
    throw InputError(
        "no batch size cuts training.effective_batch_size {} into training.gradient_accumulation_steps {}; "
        "use {}, or leave it out",
        *stated, *accumulation, possible);
  }
}

BatchSize derive_batch_size(const TrainingConfig& training, bool on_gpu, int64_t ranks) {
  require_product(training, ranks);
  const int64_t effective = effective_batch_size(training, ranks);
  const auto& accumulation = training.gradient_accumulation_steps;
  const int64_t pairs =
      training.batch_size.value_or(accumulation ? divide_up(effective, *accumulation * ranks) : effective);
  return {effective, std::min(pairs, effective),
          training.micro_batch_tokens.value_or(on_gpu ? kGpuTokens : kCpuTokens), ranks};
}

BatchSize scoring_batch_size(const TrainingConfig& training, bool on_gpu) {
  BatchSize batch = derive_batch_size(training, on_gpu);
  if (!training.micro_batch_tokens) batch.shared_tokens = 8 * batch.micro_tokens;
  return batch;
}

}  // namespace prefopt
