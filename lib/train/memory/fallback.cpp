#include "train/memory/fallback.h"

#include <fmt/format.h>

#include <algorithm>

namespace prefopt {

std::optional<std::string> MemoryFallback::give_way(int64_t step) {
  if (step == step_in_smallest_) return std::nullopt;
  const bool recomputes = ++retries_ >= 2;
  const bool is_smallest = retries_ >= 3;
  if (is_smallest) step_in_smallest_ = step;
  rows_ = is_smallest ? 1 : std::max<int64_t>(std::min(rows_, collator_.limits.micro_tokens) / 2, 1);
  collator_.limits.micro_tokens = rows_;
  collator_.limits.shared_tokens = 0;
  Thrift thrift = decoder_.thrift();
  thrift.logits_bytes = std::max(is_smallest ? 0 : thrift.logits_bytes / 2, Thrift::kLeastLogitsBytes);
  if (recomputes) thrift.stream_bytes = 0;
  decoder_.set_thrift(thrift);
  return fmt::format("{}{}", is_smallest ? "one row" : fmt::format("up to {} tokens", rows_),
                     recomputes ? " at a time, with every layer recomputed" : " at a time");
}

}  // namespace prefopt
