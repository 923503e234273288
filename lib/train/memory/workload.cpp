#include "train/memory/workload.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "data/sampler.h"
#include "data/stream.h"
#include "device/memory.h"

namespace prefopt {
namespace {

/// An Example with what it points to, its scores, and its places in the sampler and in KnownScores.
constexpr int64_t kExampleBytes = 400;

int64_t longest_group(std::span<Example> examples, size_t step_size) {
  Batch all = batch_of(examples);
  int64_t longest = 0;
  for (const BatchView group : group_by_prompt(all)) {
    if (group.size() > 1)
      longest = std::max(longest, Collator().measure(group.first(std::min(group.size(), step_size))).rows);
  }
  return longest;
}

}  // namespace

int64_t Hardware::memory_bytes(const TrainingConfig& training) const {
  return std::min(present_bytes, training.memory_limit.value_or(kUnlimitedBytes)) / sharers;
}

void Workload::adapt(const AdapterSpec& adapter) {
  adapter_size = adapter.layout().size();
  bottleneck_size = adapter.bottleneck_size();
}

Workload::Workload(const Config& config, Inputs& inputs, int64_t step_size)
    : model(inputs.model.spec), answers(std::ssize(inputs.data.train.front().answers)) {
  if (inputs.adapter) adapt(*inputs.adapter);
  if (inputs.reference) reference = inputs.reference->spec;
  Dataset& data = inputs.data;
  if (config.privacy.is_enabled()) {
    longest_text = config.data.max_length;
    longest_rows = answers * longest_text;
    step_rows = std::numeric_limits<int64_t>::max();
    if (config.privacy.unit_column) group_rows = longest_rows;
    constexpr int64_t kUsualTokens = 512;
    data_bytes = data.units * (kExampleBytes + kUsualTokens * int64_t{sizeof(Token)});
    return;
  }
  std::vector<int64_t> rows;
  shortest_text = config.data.max_length;
  for (auto* examples : {&data.train, &data.eval}) {
    if (config.training.share_prefix) group_rows = std::max(group_rows, longest_group(*examples, step_size));
    for (const Example& example : *examples) {
      rows.push_back(example.stream_rows(config.training.share_prefix));
      longest_text = std::max(longest_text, example.longest_text());
      shortest_text = std::min(shortest_text, example.longest_text());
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
