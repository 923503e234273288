#include "run/run_settings.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/os/machine.h"
#include "model/device/gpu.h"
#include "model/flops.h"
#include "run/plan/remedies.h"
#include "train/privacy/settings.h"

namespace prefopt {
namespace {

MemoryPlan plan_memory(const Config& config, Inputs& inputs, const Hardware& own, Group& group,
                       const RunChoices* earlier) {
  // Every rank plans for the rank that has the least memory.
  const std::vector<Hardware> all = group.all_gather(own);
  Hardware hardware =
      std::ranges::min(all, {}, [&](const Hardware& each) { return each.memory_bytes(config.training); });
  const Hardware tightest = std::ranges::min(all, {}, &Hardware::host_share);
  hardware.host_bytes = tightest.host_bytes;
  hardware.ranks_per_host = tightest.ranks_per_host;
  const Workload workload(config, inputs, effective_batch_size(config.training, group.size()));
  MemoryPlan plan(config, workload, hardware,
                  earlier != nullptr && earlier->has_topology(group.size(), own.on_gpu) ? earlier : nullptr);
  if (!plan.fits()) throw InputError("{}", describe_shortage(config, workload, hardware));
  return plan;
}

}  // namespace

Hardware hardware_of(const ops::Backend& backend, int ranks, int local_ranks, int64_t loaded_bytes) {
  return {backend.on_gpu(),
          backend.type(),
          ranks,
          backend.on_gpu() ? 1 : local_ranks,
          backend.usable_bytes() + (backend.on_gpu() ? loaded_bytes : 0),
          backend.on_gpu() && !gpu::shares_host_memory(),
          usable_memory_bytes(),
          local_ranks};
}

Collator make_collator(const Config& config, const ModelSpec& spec, const BatchSize& batch,
                       const Objective& objective) {
  return spec.head.fit({.limits = batch,
                        .share_prefix = config.training.share_prefix,
                        .score_prompt = objective.scores_prompt(),
                        .padding = choose_padding(config.training),
                        .max_length = config.data.max_length,
                        .head_cost = head_cost(spec),
                        .least_trunk = least_trunk(config, spec),
                        .temperature = is_policy_gradient(config.objective) ? config.online.temperature
                                                                            : config.objective.temperature});
}

RunSettings::RunSettings(const Config& config, Inputs& inputs, const ops::Backend& its_backend,
                         const Objective& objective, Group& group, const Neighbours& neighbours,
                         const RunChoices* earlier, int64_t loaded_bytes)
    : backend(its_backend),
      threads(ops::thread_count(config.training, neighbours.on_cores)),
      memory(plan_memory(config, inputs,
                         hardware_of(backend, group.size(), neighbours.on_machine, loaded_bytes), group,
                         earlier)),
      collator(make_collator(config, inputs.model.spec, memory.batch, objective)),
      sharding{group.rank(), group.size(), memory.sharding.sharded, memory.sharding.is_full,
               memory.sharding.offloads} {
  if (backend.on_gpu()) gpu::limit_bytes(memory.memory_bytes);
}

RunChoices RunSettings::choices() const {
  const BatchSize& batch = collator.limits;
  return {.effective_batch_size = batch.effective,
          .batch_size = batch.even_pairs(),
          .gradient_accumulation_steps = batch.accumulation_steps(),
          .ranks = sharding.ranks,
          .shard = sharding.mode(),
          .micro_batch_tokens = batch.micro_tokens,
          .shared_tokens = batch.shared_tokens,
          .device = backend.on_gpu() ? Device::cuda : Device::cpu,
          .precision = backend.precision(),
          .threads = threads,
          .padding = collator.padding,
          .recomputed_layers = memory.recomputed_layers(memory.largest_stream()),
          .logits_bytes = memory.memory_options.logits_bytes,
          .offload = sharding.offload()};
}

int64_t count_steps(const Config& config, const Dataset& data, int64_t step_size) {
  if (config.privacy.is_enabled()) return PrivacySettings(config, data.units, step_size).spending.steps;
  return config.training.max_steps.value_or(
      ceil_fraction(config.training.epochs, divide_up(data.rows_in_epoch(), step_size)) *
      config.online.reuse);
}

}  // namespace prefopt
