#include "train/memory_fallback.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/quantities.h"

namespace prefopt {

std::optional<std::string> MemoryFallback::shrink(int64_t step, StepCutter& cutter, Decoder& decoder) {
  if (step == step_in_smallest_) return std::nullopt;
  const bool recomputes = ++retries_ >= 2;
  const bool is_smallest = retries_ >= 3;
  if (is_smallest) step_in_smallest_ = step;
  const int64_t half = std::min(longest_stream_, cutter.collator().limits.micro_tokens) / 2;
  const int64_t tokens = is_smallest ? 1 : std::max<int64_t>(half, 1);
  cutter.limit_tokens(tokens);
  MemoryOptions options = decoder.memory_options();
  options.logits_bytes =
      std::max(is_smallest ? 0 : options.logits_bytes / 2, MemoryOptions::kLeastLogitsBytes);
  if (recomputes) options.stream_bytes = 0;
  decoder.set_memory_options(options);
  return fmt::format("{} at a time{}", is_smallest ? "one row" : "up to " + counted(tokens, "token"),
                     recomputes ? ", with every layer recomputed" : "");
}

}  // namespace prefopt
