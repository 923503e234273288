#include "run/plan/capacity.h"

#include <ranges>

#include "run/plan/memory_plan.h"
#include "train/optim/state.h"

namespace prefopt {

int64_t longest_row(Config config, Workload workload, const Hardware& hardware) {
  const auto lengths = std::views::iota(int64_t{2}, std::max<int64_t>(workload.model.max_positions, 2) + 1);
  const auto too_long = std::ranges::partition_point(lengths, [&](int64_t length) {
    workload.allow_texts_of(config.data.max_length = length);
    workload.example_keys = 0;
    return MemoryPlan(config, workload, hardware).fits();
  });
  return too_long == lengths.begin() ? 0 : too_long[-1];
}

std::optional<int> fewest_gpus(Config config, const Workload& workload, const Hardware& hardware) {
  constexpr int kMostTried = 1024;
  config.training.effective_batch_size = effective_batch_size(config.training, hardware.ranks);
  config.training.gradient_accumulation_steps.reset();
  for (int ranks = 1; ranks <= kMostTried; ranks += ranks < kGpusInMachine ? 1 : kGpusInMachine) {
    if (MemoryPlan(config, workload, hardware.with_ranks(ranks)).fits()) return ranks;
  }
  return std::nullopt;
}

int64_t checkpoint_bytes(const TrainingConfig& training, int64_t trained_parameters) {
  return kMasterWeights.bytes(trained_parameters) + moment_bytes(training.optimizer, trained_parameters);
}

DiskBytes::DiskBytes(const Config& config, const ModelSpec& model,
                     const std::optional<AdapterSpec>& adapter) {
  const int64_t count = (adapter ? adapter->layout() : model.layout()).parameter_count();
  // `output.dtype: auto` saves in float32 if rounding would undo the training.
  const StoredType type = StoredType::stated(config.output.dtype).value_or(kFloat32);
  result = (config.keeps_best() ? 2 : 1) * count * static_cast<int64_t>(c10::elementSize(type.scalar));
  checkpoints = (config.output.keep_checkpoints + 1) * checkpoint_bytes(config.training, count);
}

}  // namespace prefopt
