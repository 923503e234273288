#include "train/run_plan.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "device/gpu.h"
#include "model/flops.h"
#include "train/checkpoint/manifest.h"
#include "train/memory/remedies.h"

namespace prefopt {
namespace {

/// That of the rank with the least memory.
Hardware poorest(const Hardware& own, const TrainingConfig& training, Group& group) {
  std::vector<Hardware> all;
  for (const Json& rank : group.gather({own.sharers, own.present_bytes}))
    all.push_back({own.on_gpu, own.type, own.ranks, rank[0], rank[1]});
  return std::ranges::min(all, {}, [&](const Hardware& each) { return each.memory_bytes(training); });
}

MemoryPlan plan_memory(const Config& config, Inputs& inputs, const Hardware& own, Group& group,
                       const Json& earlier) {
  const Hardware hardware = poorest(own, config.training, group);
  const Workload workload(config, inputs, effective_batch_size(config.training, group.size()));
  MemoryPlan plan(config, workload, hardware,
                  is_same_place(earlier, group.size(), own.on_gpu) ? earlier : Json());
  if (!plan.fits()) throw InputError("{}", describe_shortage(config, workload, hardware));
  return plan;
}

}  // namespace

Hardware hardware_of(const ops::Backend& backend, int ranks, int local_ranks) {
  return {backend.on_gpu(), backend.type(), ranks, backend.on_gpu() ? 1 : local_ranks,
          backend.usable_bytes()};
}

Collator make_collator(const Config& config, const ModelSpec& spec, const BatchSize& batch,
                       const Objective& objective) {
  return {batch,
          config.training.share_prefix,
          objective.scores_prompt(),
          choose_padding(config.training),
          config.data.max_length,
          head_cost(spec)};
}

RunPlan::RunPlan(const Config& config, Inputs& inputs, const ops::Backend& its_backend,
                 const Objective& objective, Group& group, const Neighbours& neighbours, const Json& earlier)
    : backend(its_backend),
      threads(ops::thread_count(config.training, neighbours.on_cores)),
      padding(padding_name(config.training)),
      memory(plan_memory(config, inputs, hardware_of(backend, group.size(), neighbours.on_machine), group,
                         earlier)),
      collator(make_collator(config, inputs.model.spec, memory.batch, objective)),
      sharing{group.rank(), group.size(), memory.sharded} {
  backend.check_head_width(inputs.model.spec.head_width);
  if (backend.on_gpu()) gpu::limit_bytes(memory.memory_bytes);
}

Json RunPlan::choices() const {
  const BatchSize& batch = collator.limits;
  return {{"effective_batch_size", batch.effective},
          {"batch_size", batch.even_pairs()},
          {"gradient_accumulation_steps", batch.accumulation_steps()},
          {"ranks", sharing.ranks},
          {"shard", sharing.sharded ? "optimizer" : "none"},
          {"micro_batch_tokens", batch.micro_tokens},
          {"shared_tokens", batch.shared_tokens},
          {"device", backend.on_gpu() ? "cuda" : "cpu"},
          {"precision", backend.precision_name()},
          {"threads", threads},
          {"padding", padding},
          {"recomputed_layers", memory.recomputed_layers(memory.largest_stream())},
          {"logits_bytes", memory.thrift.logits_bytes}};
}

int64_t count_steps(const TrainingConfig& training, const Dataset& data, int64_t step_size) {
  return training.max_steps.value_or(share_of(training.epochs, divide_up(std::ssize(data.train), step_size)));
}

}  // namespace prefopt
