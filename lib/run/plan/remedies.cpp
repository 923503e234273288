#include "run/plan/remedies.h"

#include <fmt/ranges.h>

#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "base/quantities.h"
#include "config/limits.h"
#include "config/options/consistency.h"
#include "config/options/options.h"
#include "model/families/quantization.h"
#include "run/plan/memory_plan.h"

namespace prefopt {
namespace {

using Settings = std::vector<std::pair<std::string, std::string>>;

/// A run with some of its settings changed.
struct RunVariant {
  Config config;
  Workload workload;
  Hardware hardware;
  std::vector<std::string> changes{};

  [[nodiscard]] RunVariant with(const Settings& settings) const {
    RunVariant changed = *this;
    for (const auto& [key, value] : settings) {
      const Option& option = find_option(key);
      option.read(changed.config, YAML::Load(value));
      if (option.write(changed.config) == option.write(config)) continue;
      const std::string start = key + "=";
      std::erase_if(changed.changes, [&](const std::string& earlier) { return earlier.starts_with(start); });
      changed.changes.push_back(start + value);
    }
    if (changed.config.lora.rank != config.lora.rank)
      changed.workload.adapt(new_adapter_spec(changed.config.lora, workload.model));
    choose_quantization(changed.workload.model, changed.config.model.quantization);
    if (!changed.config.model.other()) changed.workload.reference.reset();
    if (auto& other = changed.workload.reference; other && changed.config.model.teacher)
      choose_quantization(*other, changed.config.model.teacher_quantization);
    if (changed.config.training.precision == Precision::bf16) changed.hardware.type = at::kBFloat16;
    return changed;
  }
  [[nodiscard]] MemoryPlan plan() const { return {config, workload, hardware}; }
};

/// Whether ZeRO-3 could run, once graphs are switched off.
bool allows_full_sharding(const RunVariant& run) {
  return obstacle_to_full_sharding(run.with({{"training.compile_model", "false"}}).config) == nullptr;
}

/// The settings that change only speed, with values that leave the memory plan free to choose.
Settings speed_settings(const RunVariant& run) {
  Settings settings{{"training.gradient_checkpointing", "auto"},
                    {"training.micro_batch_tokens", "auto"},
                    {"training.fused_kernels", "true"},
                    {"training.compile_model", "false"},
                    {"training.padding", "auto"},
                    {"training.offload", "auto"}};
  const std::optional<Shard> shard = run.config.distributed.shard;
  if (run.hardware.ranks > 1 && shard == Shard::none) settings.emplace_back("distributed.shard", "optimizer");
  if (run.hardware.ranks > 1 && shard && allows_full_sharding(run))
    settings.emplace_back("distributed.shard", "full");
  return settings;
}

/// The settings that save memory but change the result, by kind, the mildest of each first.
std::vector<std::vector<Settings>> result_changing_settings(const RunVariant& run) {
  constexpr int64_t kShortest = 64;
  const Config& config = run.config;
  std::vector<Settings> lengths;
  for (int64_t length = run.workload.longest_text / 2;
       length >= kShortest && length > config.data.max_prompt_length; length /= 2)
    lengths.push_back({{"data.max_length", std::to_string(length)}});
  std::vector<Settings> adapters;
  if (!config.model.adapter && (config.lora.rank == 0 || config.lora.rank > 16)) {
    adapters.push_back({{"lora.rank", "16"}});
    for (const Settings& length : lengths) adapters.push_back({adapters[0][0], length[0]});
  }
  std::vector<std::vector<Settings>> kinds{lengths, adapters};
  if (config.training.optimizer == OptimizerKind::adamw)
    kinds.insert(kinds.begin(), std::vector<Settings>(1, {{"training.optimizer", "adamw_8bit"}}));
  if (const Quantization held = run.workload.model.quantization;
      held != Quantization::to_nf4 && held != Quantization::stored_in_4_bits) {
    Settings quantized{{"model.quantization", "nf4"}};
    if (!config.trains_adapter()) quantized.insert(quantized.begin(), {"lora.rank", "16"});
    kinds.push_back({quantized});
  }
  // A CPU runs bf16 slower than float32.
  if (run.hardware.on_gpu) kinds.push_back({{{"training.precision", "bf16"}}});
  if (config.model.reference) kinds.push_back({{{"model.reference", "null"}}});
  if (config.model.teacher && config.model.other())
    kinds.push_back({{{"model.teacher_quantization", "nf4"}}});
  return kinds;
}

/// Finds a higher `training.memory_limit` that fits. It iterates, since the plan changes with the limit.
std::optional<RunVariant> with_higher_limit(const RunVariant& run) {
  constexpr int64_t kMega = 1'000'000;
  for (RunVariant variant = run;;) {
    // If the host is too small, the limit must do without offloading.
    const MemoryPlan plan = variant.plan();
    const int64_t needed = plan.fits_host()
                               ? plan.most_bytes()
                               : variant.with({{"training.offload", "none"}}).plan().most_bytes();
    const int64_t megabytes = round_up(divide_up(needed * run.hardware.ranks_per_memory, kMega), 10);
    if (needed > run.hardware.present_bytes / run.hardware.ranks_per_memory ||
        megabytes * kMega <= variant.config.training.memory_limit.value_or(kUnlimitedBytes))
      break;
    variant = run.with({{"training.memory_limit", fmt::format("{}MB", megabytes)}});
    if (variant.plan().fits()) return variant;
  }
  return std::nullopt;
}

/// Finds a count of GPUs that fits with this sharding and the same effective batch size, if there is one.
std::optional<std::string> with_more_ranks(const RunVariant& run, const char* shard) {
  Settings settings{{"distributed.shard", shard}};
  if (run.config.training.gradient_accumulation_steps) {
    settings.emplace_back("training.effective_batch_size", std::to_string(run.plan().batch.effective));
    settings.emplace_back("training.gradient_accumulation_steps", "auto");
  }
  RunVariant variant = run.with(settings);
  for (auto ranks = std::bit_ceil(static_cast<unsigned>(run.hardware.ranks) + 1);
       run.hardware.on_gpu && std::cmp_less_equal(ranks, kMostLocalRanks); ranks *= 2) {
    variant.hardware = run.hardware.with_ranks(static_cast<int>(ranks));
    if (variant.plan().fits())
      return fmt::format("{} ranks{}{}", variant.hardware.ranks, variant.changes.empty() ? "" : ", with ",
                         fmt::join(variant.changes, " "));
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> find_remedies(const Config& config, const Workload& workload,
                                       const Hardware& hardware) {
  const RunVariant stated{config, workload, hardware};
  std::vector<std::string> remedies;
  const auto offer = [&](const RunVariant& variant) {
    const bool is_refused = variant.config.distributed.shard == Shard::full &&
                            obstacle_to_full_sharding(variant.config) != nullptr;
    const bool fits = !is_refused && variant.plan().fits();
    if (fits) remedies.push_back(fmt::to_string(fmt::join(variant.changes, " ")));
    return fits;
  };
  for (const auto& setting : speed_settings(stated)) offer(stated.with({setting}));
  const RunVariant freed = stated.with(speed_settings(stated));
  const bool speed_suffices = !remedies.empty() || offer(freed);
  if (const auto higher = with_higher_limit(stated)) offer(*higher);
  if (speed_suffices) return remedies;
  if (const auto more = with_more_ranks(freed, "optimizer")) remedies.push_back(*more);
  if (const auto more = allows_full_sharding(freed) ? with_more_ranks(freed, "full") : std::nullopt)
    remedies.push_back(*more);
  for (const std::vector<Settings>& kind : result_changing_settings(freed)) {
    for (const Settings& settings : kind) {
      if (offer(freed.with(settings))) break;
    }
  }
  return remedies;
}

std::string describe_remedies(const std::vector<std::string>& remedies) {
  if (remedies.empty()) return "no setting makes it fit, so use a smaller model or more memory";
  return fmt::format("it would fit with any one of:\n  {}", fmt::join(remedies, "\n  "));
}

std::string describe_shortage(const Config& config, const Workload& workload, const Hardware& hardware) {
  const MemoryPlan plan(config, workload, hardware);
  const MemoryParts parts = plan.parts(plan.largest_stream());
  if (plan.fits_device()) {
    return fmt::format(
        "this run {} its optimizer to the host, and needs {} of the host's memory{}, where it may use {}; {}",
        config.training.offload ? "offloads" : "fits the GPU only if it offloads",
        format_bytes(plan.host_bytes * hardware.ranks_per_host),
        hardware.ranks_per_host == 1 ? ""
                                     : fmt::format(" for {} {}", hardware.ranks_per_host,
                                                   hardware.ranks == 1 ? "of a sweep's --workers" : "ranks"),
        format_bytes(hardware.host_bytes), describe_remedies(find_remedies(config, workload, hardware)));
  }
  return fmt::format(
      "this run needs {}{}, which is {} more than the {} that it may use; the weights, gradients and "
      "optimizer take {}{}; {}",
      format_bytes(parts.total()), hardware.ranks > 1 ? " on each rank" : "",
      format_bytes(parts.total() - plan.memory_bytes), format_bytes(plan.memory_bytes),
      format_bytes(parts.weights + parts.gradients + parts.optimizer),
      plan.host_bytes > 0 ? ", even with the optimizer offloaded" : "",
      describe_remedies(find_remedies(config, workload, hardware)));
}

}  // namespace prefopt
