#include "train/run_plan.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "model/flops.h"
#include "model/layer.h"
#include "train/policy.h"
#include "train/step_runner.h"

namespace prefopt {

RunPlan::RunPlan(const Config& config, const Inputs& inputs, const BatchSize& batch,
                 const Objective& objective, Group& group, const Neighbours& neighbours, const Json& earlier)
    : backend(ops::Backend::choose(config.training, group.world().local_rank)),
      threads(thread_count(config.training, neighbours.on_cores)),
      padding(padding_name(config.training)),
      collator{batch,
               config.training.share_prefix,
               objective.scores_prompt(),
               choose_padding(config.training),
               config.data.max_length,
               head_cost(inputs.model.spec)},
      memory_bytes(std::ranges::min(
          group.gather(backend.usable_bytes() / (backend.on_gpu() ? 1 : neighbours.on_machine)))),
      sharing{group.rank(), group.size()} {
  backend.check_head_width(inputs.model.spec.head_width);
  const int64_t own_size = inputs.model.spec.layout().size();
  const int64_t sink_bytes =
      (inputs.adapter ? inputs.adapter->layout().size() : own_size) * int64_t{sizeof(float)};
  if (config.privacy.is_enabled()) {
    // An adapter's take up to a fifth of what the frozen weights do, or what is small on any machine.
    const int64_t room =
        std::max(own_size * static_cast<int64_t>(c10::elementSize(backend.type())) / 5, int64_t{64} << 20);
    unit_sinks = inputs.adapter ? std::clamp<int64_t>(room / sink_bytes, 1, batch.micro_pairs) : 1;
  }
  const auto state_bytes = [&] {
    return Policy::state_bytes(config.training, inputs, backend.type(), sharing) + unit_sinks * sink_bytes;
  };
  const std::string& shard = config.distributed.shard;
  sharing.sharded =
      group.size() > 1 && (shard == "auto" ? 2 * state_bytes() > memory_bytes : shard == "optimizer");
  recomputed_layers = count_recomputed_layers(config.training, inputs.model.spec, inputs.data, collator,
                                              backend.type(), state_bytes(), memory_bytes);
  // Recomputing changes no bit, so a machine with less memory than the checkpoint's may do more of it.
  if (!config.training.gradient_checkpointing && member(earlier, "ranks") == group.size())
    recomputed_layers = std::max(recomputed_layers, earlier.at("recomputed_layers").get<int64_t>());
}

Json RunPlan::choices() const {
  const BatchSize& batch = collator.limits;
  return {{"effective_batch_size", batch.effective},
          {"batch_size", batch.even_pairs()},
          {"gradient_accumulation_steps", batch.accumulation_steps()},
          {"ranks", sharing.ranks},
          {"shard", sharing.sharded ? "optimizer" : "none"},
          {"micro_batch_tokens", batch.micro_tokens},
          {"device", backend.on_gpu() ? "cuda" : "cpu"},
          {"precision", backend.precision_name()},
          {"threads", threads},
          {"padding", padding},
          {"recomputed_layers", recomputed_layers}};
}

int64_t count_steps(const TrainingConfig& training, int64_t steps_per_epoch) {
  return training.max_steps.value_or(share_of(training.epochs, steps_per_epoch));
}

int64_t count_recomputed_layers(const TrainingConfig& training, const ModelSpec& spec, const Dataset& data,
                                const Collator& collator, at::ScalarType arithmetic, int64_t state,
                                int64_t memory_bytes) {
  if (state >= memory_bytes) {
    throw InputError(
        "the weights, gradients and optimizer state take {}, and this process may use {}; use a smaller "
        "model, a larger machine, more GPUs with distributed.shard or, in place of all weights, an adapter "
        "(lora.rank)",
        format_bytes(state), format_bytes(memory_bytes));
  }
  if (training.gradient_checkpointing) return share_of(*training.gradient_checkpointing, spec.layer_count());
  int64_t longest = 0;
  for (const Example& example : data.train)
    longest = std::max(longest, example.stream_rows(training.share_prefix));
  // What a private run decides is public, and so must not depend on its rows.
  const bool by_bound = is_classic(collator.padding) || data.units > 0;
  if (by_bound) longest = std::ssize(data.train.front().answers) * collator.max_length;
  const BatchSize& batch = collator.limits;
  const int64_t rows = std::clamp(
      batch.micro_tokens, longest,
      longest * (data.units > 0 ? batch.micro_pairs : std::min(batch.micro_pairs, std::ssize(data.train))));
  const int64_t layer_bytes =
      rows * LayerActivations::elements_per_row(spec) * static_cast<int64_t>(c10::elementSize(arithmetic));
  // A shape that is first met in training is warmed up beside the memory that the graphs already hold.
  const bool runs_twice =
      training.compile_model && (collator.padding == Padding::none || collator.padding == Padding::longest);
  const int64_t room = (memory_bytes - state) / (runs_twice ? 4 : 2);
  return spec.layer_count() - std::min(spec.layer_count(), room / layer_bytes);
}

}  // namespace prefopt
