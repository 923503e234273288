#include "run/plan/memory_plan.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "config/objectives.h"
#include "config/options/consistency.h"
#include "data/batch/collator.h"
#include "model/ops/dispatch.h"
#include "model/ops/linear/unit_tokens.h"
#include "run/teacher.h"
#include "train/optim/optimizer.h"

namespace prefopt {
namespace {

constexpr int64_t kFp32Bytes = sizeof(float);
constexpr int64_t kTokensPerSequence = 32;

int64_t element_bytes(const Hardware& hardware) {
  return static_cast<int64_t>(c10::elementSize(hardware.type));
}

/// The memory of the program itself, as measured on the CPU. For a GPU it is a guess at the workspaces of
/// cuBLAS and NCCL.
int64_t program_bytes(const Workload& workload, bool on_gpu) {
  constexpr int64_t kOnGpu = 1'000'000'000;
  constexpr int64_t kLibraries = 190'000'000;
  constexpr int64_t kForEachToken = 900;  // the tokenizer's tables, as measured on SmolLM3's
  return on_gpu ? kOnGpu : kLibraries + kForEachToken * workload.model.vocabulary + workload.data_bytes;
}

/// The elements of the compute type that a rank holds of a model's weights.
struct HeldElements {
  HeldElements(const ModelSpec& spec, int64_t element_bytes, ShardSpec sharding, bool on_gpu) {
    const Layout layout =
        spec.layout().placed(spec.formats, element_bytes, sharding.block_multiple(), sharding.is_full);
    own = whole = layout.size();
    for (const Parameter& parameter : layout.parameters()) {
      if (parameter.is_on_host && !on_gpu) own += parameter.size();
      largest_tensor = std::max(largest_tensor, parameter.size());
      if (parameter.format) largest_quantized = std::max(largest_quantized, parameter.size());
    }
    if (!sharding.is_full) return;
    own /= sharding.ranks;
    layer = layout.largest_layer();
    windows = layout.block_size(0) + 2 * layer + layout.block_size(layout.blocks() - 1);
  }

  int64_t whole;
  int64_t own;          ///< all of them, or under ZeRO-3 the rank's shard
  int64_t windows = 0;  ///< under ZeRO-3: the embedding, two layers and the head
  int64_t layer = 0;
  int64_t largest_tensor = 0;
  int64_t largest_quantized = 0;
};

/// The stream length that gives each expert enough rows to keep a GPU busy. With fewer rows, the GEMMs take
/// about as long, since they are bound by reading the weights.
int64_t tokens_to_fill_experts(const ModelSpec& spec) {
  constexpr int64_t kRowsOfExpert = 512;
  int64_t tokens = 0;
  for (const Block& block : spec.blocks) {
    for (const ProjectionSpec& projection : block.projections())
      tokens = std::max(tokens, kRowsOfExpert * projection.experts / projection.active);
  }
  return tokens;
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
                       const RunChoices* earlier)
    : memory_bytes(hardware.memory_bytes(config.training)),
      batch(derive_batch_size(config.training, hardware.on_gpu, hardware.ranks)),
      footprint_(workload.model, {hardware.type, hardware.on_gpu, config.training.fused_kernels},
                 workload.bottleneck_size),
      host_share_(hardware.host_share()),
      layers_(workload.model.layer_count()),
      group_prefix_(workload.group_prefix),
      keys_per_token_(workload.keys_per_token),
      example_keys_(workload.example_keys),
      answers_(workload.answers),
      slack_(slack_for(config.training, hardware.on_gpu)) {
  batch.examples_per_row = examples_per_row(config);
  const int64_t max_length = config.data.max_length;
  const Padding padding = choose_padding(config.training);
  const int64_t text =
      padding == Padding::max_length ? max_length : std::min(workload.longest_text, max_length);
  longest_text_ = text;
  if (hardware.on_gpu) least_expert_tokens_ = tokens_to_fill_experts(workload.model);
  example_tokens_ = workload.answers * text;
  if (!pads_each_text(padding)) example_tokens_ = std::min(example_tokens_, workload.example_tokens);
  step_tokens_ = batch.most_examples() * example_tokens_;
  if (!pads_each_text(padding)) step_tokens_ = std::min(step_tokens_, workload.step_tokens);
  whole_step_tokens_ = step_tokens_;
  if (!pads_each_text(padding)) group_tokens_ = std::min(workload.group_tokens, step_tokens_);
  if (padding == Padding::longest && config.training.pad_across_ranks && hardware.ranks > 1)
    least_padded_tokens_ = workload.answers * std::min(workload.shortest_text, text);
  if (workload.reference && !holds_reference(config.objective)) {
    reference_.emplace(*workload.reference,
                       Execution{hardware.type, hardware.on_gpu, config.training.fused_kernels});
  }

  if (has_teacher(config.objective)) {
    const ModelSpec& teacher = workload.teacher();
    footprint_.add_teacher(teacher.hidden);
    teacher_system_tokens_ = workload.teacher_system_tokens;
    if (!reference_)
      teacher_.emplace(teacher, Execution{hardware.type, hardware.on_gpu, config.training.fused_kernels});
  }

  const std::optional<Offload> offload = config.training.offload;
  // Offloading adds a fixed time to every step, so `auto` tries it last, unless the run has offloaded so far.
  const bool may_choose = !offload && hardware.has_own_memory;
  const bool tries_first = may_choose ? earlier != nullptr && earlier->offload == Offload::optimizer
                                      : offload == Offload::optimizer;
  choose_sharding(config, workload, hardware, earlier, tries_first);
  if (may_choose && !fits()) choose_sharding(config, workload, hardware, earlier, !tries_first);
}

void MemoryPlan::choose_sharding(const Config& config, const Workload& workload, const Hardware& hardware,
                                 const RunChoices* earlier, bool offloads) {
  // Each way of sharding is slower than the one before, so `auto` stops at the first that leaves enough room.
  const std::optional<Shard> wanted = config.distributed.shard;
  for (const auto& [sharded, is_full] : {std::pair(false, false), {true, false}, {true, true}}) {
    sharding = {0, hardware.ranks, sharded, is_full, offloads};
    if (hardware.ranks > 1 && wanted && wanted != sharding.mode()) continue;
    size_state(config, workload, hardware);
    size_sampling(workload, hardware.on_gpu);
    choose_streams(config.training, hardware, earlier);
    // Without ZeRO-1, every rank would pass the whole offloaded state through its GPU.
    const bool is_crowded = !sharded && (offloads || fixed_.total() - fixed_.program > memory_bytes / 2);
    if (hardware.ranks == 1 || wanted || (!is_crowded && fits())) return;
    if (sharded && obstacle_to_full_sharding(config) != nullptr) return;
  }
}

void MemoryPlan::add_trained(const Config& config, const Hardware& hardware, int64_t size,
                             ShardSpec its_sharding) {
  constexpr int64_t kBucketsInFlight = 5;
  const int64_t plain_bytes_each = config.training.optimizer == OptimizerKind::adamw_8bit ? 32 : 24;
  const int64_t element = element_bytes(hardware);
  const Partition partition(size, its_sharding);
  fixed_.weights += element * partition.size();
  fixed_.gradients += kFp32Bytes * partition.size();
  const auto state_of = [&](int64_t elements) {
    return Optimizer::state_bytes(config.training.optimizer, hardware.type, elements);
  };
  (sharding.offloads && hardware.has_own_memory ? host_bytes : fixed_.optimizer) +=
      state_of(partition.shard_size());
  if (sharding.offloads)
    fixed_.optimizer += Offloader::kSlots * state_of(Offloader::chunk_size(partition.shard_size()));
  if (its_sharding.sharded && !hardware.on_gpu)
    in_flight_bytes_ += kBucketsInFlight * kFp32Bytes * partition.bucket_size();
  if (!config.training.fused_kernels)
    between_passes_bytes_ = plain_bytes_each * std::min(partition.size(), ops::kPlainPiece);
}

void MemoryPlan::size_state(const Config& config, const Workload& workload, const Hardware& hardware) {
  const int64_t element = element_bytes(hardware);
  const bool adapts = workload.adapter_size > 0;
  const HeldElements held(workload.model, element, sharding, hardware.on_gpu);
  fixed_ = {.program = program_bytes(workload, hardware.on_gpu)};
  in_flight_bytes_ = between_passes_bytes_ = host_bytes = 0;
  if (adapts) {
    add_trained(config, hardware, workload.adapter_size, {0, hardware.ranks, sharding.sharded});
    fixed_.weights += element * held.own;
  } else {
    // Under ZeRO-3, a rank's shard is all that its optimizer sees.
    add_trained(config, hardware, held.own, sharding.is_full ? ShardSpec() : sharding);
    fixed_.gradients += kFp32Bytes * held.windows;
  }
  fixed_.weights += element * (held.windows + workload.judge_size);
  if (workload.reference) {
    const HeldElements other(*workload.reference, element, sharding, hardware.on_gpu);
    reference_bytes_ = element * (other.own + other.windows);
  }
  if (holds_reference(config.objective)) {
    // An adapter's reference is its base, with a copy of any starting adapter and room for that one's
    // gradient.
    const int64_t adapter_bytes = config.model.adapter ? (element + kFp32Bytes) * workload.adapter_size : 0;
    fixed_.weights += workload.reference ? reference_bytes_
                      : adapts           ? adapter_bytes
                                         : element * (held.own + held.windows);
  }
  // A teacher that is freed leaves its head.
  if (has_teacher(config.objective) && !holds_reference(config.objective) &&
      (workload.reference || !adapts)) {
    const int64_t head = element * workload.teacher().head.weight_macs();
    fixed_.weights += head;
    reference_bytes_ += head;
  }
  // Gloo copies the layer that it gathers, and the one that it scatters.
  if (!hardware.on_gpu) in_flight_bytes_ += held.layer * (element + (adapts ? 0 : kFp32Bytes));
  // The first rank receives a tensor to save, and then puts its slices in order.
  if ((sharding.is_full || (sharding.sharded && hardware.on_gpu)) && !adapts)
    between_passes_bytes_ = std::max(between_passes_bytes_, 2 * kFp32Bytes * held.largest_tensor);
  if (!hardware.on_gpu)
    between_passes_bytes_ = std::max(between_passes_bytes_, kFp32Bytes * held.largest_quantized);
  if (host_bytes > 0) {
    // The host also holds the program with CUDA's libraries (a guess), and a tensor that is being loaded or
    // saved.
    constexpr int64_t kCudaLibraries = 2'000'000'000;
    host_bytes += program_bytes(workload, false) + kCudaLibraries + 2 * kFp32Bytes * held.largest_tensor;
  }
  if (config.privacy.is_enabled()) size_privacy(config, workload, hardware, held.whole);
}

void MemoryPlan::size_privacy(const Config& config, const Workload& workload, const Hardware& hardware,
                              int64_t frozen_elements) {
  // Per-sample gradients may take a fifth of the frozen weights' memory, or 64 MiB if that is more.
  const int64_t ample = std::max(frozen_elements * element_bytes(hardware) / 5, int64_t{64} << 20);
  const int64_t room = std::min(ample, spare_bytes() / 4);
  per_sample_slots =
      workload.keeps_units_apart ? std::clamp<int64_t>(room / fixed_.gradients, 1, batch.micro_pairs) : 1;
  fixed_.privacy = per_sample_slots * fixed_.gradients;
  step_tokens_ = whole_step_tokens_;
  if (!config.privacy.unit_column) step_tokens_ = std::min(step_tokens_, per_sample_slots * example_tokens_);
  if (!hardware.on_gpu || per_sample_slots == 1) return;
  // The padded copies of the widest projection's input and output, for the units' batched GEMMs.
  const ProjectionSpec widest = workload.model.widest_projection();
  fixed_.privacy += ops::UnitTokens::kMostPadding * std::min(step_tokens_, batch.micro_tokens) *
                    (widest.inputs + widest.outputs()) * element_bytes(hardware);
}

void MemoryPlan::size_sampling(const Workload& workload, bool on_gpu) {
  if (workload.decoded_answers == 0) return;
  const DecodingBytes each =
      footprint_.of_decoding(workload.decoded_answers + DecodingBytes::piece_tokens(on_gpu));
  // A GPU's generator gives up to a quarter of its memory to the scratch of prompts.
  const int64_t cache = 4 * workload.decoded_answers * each.per_text + workload.decoded_rows * each.per_row;
  const int64_t wanted =
      std::max(each.scratch, on_gpu ? cache / 3 : 0) + longest_text_ * each.per_key + cache;
  sampling_bytes_ = std::min(wanted, static_cast<int64_t>(static_cast<double>(spare_bytes()) / slack_));
}

void MemoryPlan::choose_streams(const TrainingConfig& training, const Hardware& hardware,
                                const RunChoices* earlier) {
  const auto room = static_cast<int64_t>(static_cast<double>(spare_bytes() - in_flight_bytes_) / slack_);
  const auto& stated_share = training.gradient_checkpointing;
  const MemoryOptions ample{stated_share ? ceil_fraction(*stated_share, layers_) : 0,
                            stated_share ? kUnlimitedBytes : room,
                            MemoryOptions::ample_logits_bytes(hardware.on_gpu)};
  if (hardware.on_gpu) {
    batch.keys_per_token = keys_per_token_;
    batch.tokens_per_sequence = kTokensPerSequence;
  }
  BatchSize unconstrained = batch;
  unconstrained.micro_tokens = derive_batch_size(training, hardware.on_gpu, hardware.ranks).micro_tokens;
  unconstrained.shared_tokens = 0;
  const int64_t ample_tokens = unconstrained.micro_tokens;
  const bool chooses_tokens = !training.micro_batch_tokens;
  if (earlier != nullptr) {
    if (chooses_tokens) {
      batch.micro_tokens = earlier->micro_batch_tokens;
      batch.shared_tokens = earlier->shared_tokens;
    }
    memory_options = {ample.recomputed_layers, ample.stream_bytes,
                      earlier->logits_bytes.value_or(ample.logits_bytes)};
    if (fits_device()) return;
  }
  batch = unconstrained;
  memory_options = ample;

  const auto recomputes = [&] {
    const MemoryOptions unforced{memory_options.recomputed_layers, kUnlimitedBytes,
                                 memory_options.logits_bytes};
    return footprint_.of_training(largest_stream(false), unforced).total() > room;
  };
  // Streams of down to a quarter of the ample length cost less time than recomputing does, unless they starve
  // a mixture's experts.
  while (chooses_tokens && batch.micro_tokens > std::max(ample_tokens / 4, least_expert_tokens_) &&
         recomputes())
    batch.micro_tokens -= ample_tokens / 8;
  while (memory_options.logits_bytes > MemoryOptions::kLeastLogitsBytes &&
         (!fits_device() || (memory_options.logits_bytes > room / 3 && recomputes())))
    memory_options.logits_bytes /= 2;
  while (chooses_tokens &&
         batch.micro_tokens > (least_padded_tokens_ > 0 ? least_padded_tokens_ : example_tokens_) &&
         !fits_device())
    batch.micro_tokens /= 2;
  if (chooses_tokens) choose_shared_tokens();
}

/// Chooses the stream length with the least arithmetic for each token beyond the shared prefix. A longer
/// stream runs that prefix less often, but may have to recompute layers.
void MemoryPlan::choose_shared_tokens() {
  constexpr int64_t kTried = 32;
  const int64_t least = batch.micro_tokens;
  std::pair<double, int64_t> best{INFINITY, 0};
  for (int64_t index = 0; index <= kTried && group_tokens_ > least; ++index) {
    const int64_t tokens = least + (group_tokens_ - least) * index / kTried;
    batch.shared_tokens = index == 0 ? 0 : tokens;
    if (!fits_device()) break;
    // A recomputed layer runs its forward again, which is a third of its work.
    const double work = 1 + ratio(recomputed_layers(largest_stream(false)), 3 * layers_);
    best = std::min(
        best, {work * ratio(tokens, std::max<int64_t>(tokens - group_prefix_, 1)), batch.shared_tokens});
  }
  batch.shared_tokens = best.second;
}

Shape MemoryPlan::largest_stream(bool with_long_example) const {
  const int64_t limit = batch.most_tokens();
  int64_t tokens = std::max(std::min(limit, step_tokens_), with_long_example ? example_tokens_ : 0);
  if (least_padded_tokens_ > 0)
    tokens =
        std::clamp<int64_t>(limit / least_padded_tokens_, 1, batch.even_pairs() * batch.examples_per_row) *
        example_tokens_;
  const int64_t keys = std::min(batch.keys_per_token * limit, answers_ * step_tokens_);
  return {.tokens = tokens,
          .scored = tokens,
          .keys = std::max({2 * tokens, keys, with_long_example ? example_keys_ : 0}),
          .sequences = std::min(batch.most_examples() * answers_, std::max(batch.most_sequences(), answers_)),
          .longest_keys = std::min(longest_text_, tokens)};
}

int64_t MemoryPlan::decoding_bytes() const {
  return std::max(footprint_.of_training(largest_stream(), memory_options).total(), sampling_bytes_);
}

Shape MemoryPlan::scored_stream(Shape shape) const {
  if (!teacher_system_tokens_) return shape;
  const int64_t system = *teacher_system_tokens_;
  shape.tokens = Teacher::micro_batch_tokens(std::max(batch.most_tokens(), shape.tokens), system);
  shape.keys =
      std::max(shape.keys, (system > 0 ? BatchSize::kMostKeysPerToken : batch.keys_per_token) * shape.tokens);
  shape.longest_keys += system;
  shape.scored = 1;  // It computes no logits.
  return shape;
}

int64_t MemoryPlan::with_slack(int64_t bytes) const {
  return static_cast<int64_t>(slack_ * static_cast<double>(bytes));
}

MemoryParts MemoryPlan::parts(const Shape& shape) const {
  const auto with_stream = [&](MemoryParts parts, const Footprint::Bytes& stream) {
    parts.head = with_slack(stream.head);
    parts.activations = std::max(with_slack(stream.activations), between_passes_bytes_ - parts.head);
    return parts;
  };
  MemoryParts training = with_stream(fixed_, footprint_.of_training(shape, memory_options));
  training.gradients += in_flight_bytes_;
  const int64_t between_steps =
      std::max(sampling_bytes_, teacher_ ? teacher_->of_scoring(scored_stream(shape), 0).total() : 0);
  training.activations += std::max<int64_t>(fixed_.total() + with_slack(between_steps) - training.total(), 0);
  if (!reference_) return training;
  // The reference model is freed before the policy is loaded.
  const MemoryParts scoring =
      with_stream({.weights = reference_bytes_, .program = fixed_.program},
                  reference_->of_scoring(scored_stream(shape), memory_options.logits_bytes));
  return scoring.total() > training.total() ? scoring : training;
}

}  // namespace prefopt
