#include "train/memory/workload.h"

#include <algorithm>
#include <numeric>

#include "device/memory.h"

namespace prefopt {
namespace {

/// An Example with what it points to, its scores, and its places in the sampler and in KnownScores.
constexpr int64_t kExampleBytes = 400;

}  // namespace

int64_t Hardware::memory_bytes(const TrainingConfig& training) const {
  return std::min(present_bytes, training.memory_limit.value_or(kUnlimitedBytes)) / sharers;
}

Workload::Workload(const Config& config, const Inputs& inputs, int64_t step_size)
    : model(inputs.model.spec),
      adapter_size(inputs.adapter ? inputs.adapter->layout().size() : 0),
      answers(std::ssize(inputs.data.train.front().answers)) {
  if (inputs.reference) reference = inputs.reference->spec;
  const Dataset& data = inputs.data;
  if (config.privacy.is_enabled()) {
    longest_text = config.data.max_length;
    longest_rows = answers * longest_text;
    step_rows = kUnlimitedBytes;
    data_bytes = data.units * (kExampleBytes + longest_text * int64_t{sizeof(Token)} / 2);
    return;
  }
  std::vector<int64_t> rows;
  for (const auto* examples : {&data.train, &data.eval}) {
    for (const Example& example : *examples) {
      rows.push_back(example.stream_rows(config.training.share_prefix));
      longest_text = std::max(longest_text, example.longest_text());
      data_bytes +=
          kExampleBytes + (std::ssize(example.prompt) + example.answer_tokens()) * int64_t{sizeof(Token)};
    }
  }
  const auto end = rows.begin() + std::min(step_size, std::ssize(rows));
  std::ranges::partial_sort(rows, end, std::greater());
  longest_rows = rows.front();
  step_rows = std::accumulate(rows.begin(), end, int64_t{0});
}

}  // namespace prefopt
