#include "train/memory/memory_plan.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "optim/optimizer.h"
#include "train/step_runner.h"

namespace prefopt {
namespace {

constexpr int64_t kWide = sizeof(float);

/// Measured on the CPU. For a GPU it is a guess at the workspaces of cuBLAS and NCCL.
int64_t program_bytes(const Workload& workload, bool on_gpu) {
  constexpr int64_t kOnGpu = 1'000'000'000;
  constexpr int64_t kLibraries = 190'000'000;
  constexpr int64_t kForEachToken = 400;
  return on_gpu ? kOnGpu : kLibraries + kForEachToken * workload.model.vocabulary + workload.data_bytes;
}

double slack_for(const TrainingConfig& training, bool on_gpu) {
  if (!on_gpu) return 1.05;
  if (!training.compile_model) return 1.15;
  // Evaluation runs beside the memory that the graphs hold, and so does the warm-up of a shape that is first
  // met in training.
  const Padding padding = choose_padding(training);
  return padding == Padding::none || padding == Padding::longest ? 2.2 : 1.4;
}

}  // namespace

MemoryPlan::MemoryPlan(const Config& config, const Workload& workload, const Hardware& hardware,
                       const Json& earlier)
    : memory_bytes(hardware.memory_bytes(config.training)),
      batch(derive_batch_size(config.training, hardware.on_gpu, hardware.ranks)),
      footprint_(workload.model, hardware.type, hardware.on_gpu, config.training.fused_kernels),
      layers_(workload.model.layer_count()),
      slack_(slack_for(config.training, hardware.on_gpu)) {
  const int64_t max_length = config.data.max_length;
  const Padding padding = choose_padding(config.training);
  const int64_t text =
      padding == Padding::max_length ? max_length : std::min(workload.longest_text, max_length);
  example_rows_ = workload.answers * text;
  if (!is_classic(padding)) example_rows_ = std::min(example_rows_, workload.longest_rows);
  step_rows_ = batch.micro_pairs * example_rows_;
  if (!is_classic(padding)) step_rows_ = std::min(step_rows_, workload.step_rows);
  size_state(config, workload, hardware);
  choose_streams(config.training, hardware, earlier);
}

void MemoryPlan::size_state(const Config& config, const Workload& workload, const Hardware& hardware) {
  const auto element = static_cast<int64_t>(c10::elementSize(hardware.type));
  const bool adapts = workload.adapter_size > 0;
  const int64_t own_size = workload.model.layout().size();
  const int64_t trained_size = adapts ? workload.adapter_size : own_size;
  const auto size_with = [&](bool shards) {
    const Partition partition(trained_size, {0, hardware.ranks, sharded = shards});
    standing_.weights = element * (partition.size() + (adapts ? own_size : 0));
    standing_.gradients = kWide * partition.size();
    standing_.optimizer = Optimizer::state_bytes(config.training, hardware.type, partition) -
                          (element + kWide) * partition.size();
    constexpr int64_t kBucketsInFlight = 5;
    in_flight_bytes_ = shards && !hardware.on_gpu ? kBucketsInFlight * kWide * partition.bucket_size() : 0;
  };
  size_with(false);
  if (config.privacy.is_enabled()) {
    // An adapter's take up to a fifth of what the frozen weights do, or what is small on any machine.
    const int64_t room = std::min(std::max(own_size * element / 5, int64_t{64} << 20), spare_bytes() / 4);
    unit_sinks = adapts ? std::clamp<int64_t>(room / standing_.gradients, 1, batch.micro_pairs) : 1;
    standing_.privacy = unit_sinks * standing_.gradients;
    if (!config.privacy.unit_column) step_rows_ = std::min(step_rows_, unit_sinks * example_rows_);
  }
  const std::string& shard = config.distributed.shard;
  size_with(hardware.ranks > 1 &&
            (shard == "auto" ? 2 * standing_.total() > memory_bytes : shard == "optimizer"));
  standing_.program = program_bytes(workload, hardware.on_gpu);
  if (!workload.reference) return;
  reference_.emplace(*workload.reference, hardware.type, hardware.on_gpu, config.training.fused_kernels);
  reference_bytes_ = element * workload.reference->layout().size();
}

void MemoryPlan::choose_streams(const TrainingConfig& training, const Hardware& hardware,
                                const Json& earlier) {
  const auto room = static_cast<int64_t>(static_cast<double>(spare_bytes() - in_flight_bytes_) / slack_);
  const auto& stated_share = training.gradient_checkpointing;
  const Thrift ample{stated_share ? share_of(*stated_share, layers_) : 0,
                     stated_share ? kUnlimitedBytes : room, Thrift::ample_logits_bytes(hardware.on_gpu)};
  const int64_t ample_tokens = batch.micro_tokens;
  const bool chooses_tokens = !training.micro_batch_tokens;
  thrift = ample;
  if (!earlier.is_null()) {
    if (chooses_tokens) batch.micro_tokens = earlier.at("micro_batch_tokens");
    thrift.logits_bytes = member_or(earlier, "logits_bytes", ample.logits_bytes);
    if (fits()) return;
    batch.micro_tokens = ample_tokens;
    thrift = ample;
  }

  const auto recomputes = [&] {
    const Thrift unforced{thrift.recomputed_layers, kUnlimitedBytes, thrift.logits_bytes};
    return footprint_.of_training(largest_stream(false), unforced).total() > room;
  };
  // Streams of down to a quarter of the ample length cost less time than recomputing does.
  while (chooses_tokens && batch.micro_tokens > ample_tokens / 4 && recomputes())
    batch.micro_tokens -= ample_tokens / 8;
  while (thrift.logits_bytes > Thrift::kLeastLogitsBytes &&
         (!fits() || (thrift.logits_bytes > room / 3 && recomputes())))
    thrift.logits_bytes /= 2;
  while (chooses_tokens && batch.micro_tokens > example_rows_ && !fits()) batch.micro_tokens /= 2;
}

Shape MemoryPlan::largest_stream(bool or_alone) const {
  const int64_t rows = std::max(std::min(batch.micro_tokens, step_rows_), or_alone ? example_rows_ : 0);
  return {.rows = rows, .scored = rows, .keys = 2 * rows};
}

int64_t MemoryPlan::with_slack(int64_t bytes) const {
  return static_cast<int64_t>(slack_ * static_cast<double>(bytes));
}

MemoryParts MemoryPlan::parts(const Shape& shape) const {
  const auto with_stream = [&](MemoryParts parts, const Footprint::Bytes& stream) {
    parts.activations = with_slack(stream.activations);
    parts.head = with_slack(stream.head);
    return parts;
  };
  MemoryParts training = with_stream(standing_, footprint_.of_training(shape, thrift));
  training.gradients += in_flight_bytes_;
  if (!reference_) return training;
  // It is gone before the policy is loaded.
  const MemoryParts scoring = with_stream({.weights = reference_bytes_, .program = standing_.program},
                                          reference_->of_scoring(shape, thrift.logits_bytes));
  return scoring.total() > training.total() ? scoring : training;
}

}  // namespace prefopt
