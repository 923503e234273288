#include "train/run_plan.h"

#include <algorithm>
#include <cmath>

#include "base/progress.h"
#include "model/layer.h"

namespace prefopt {
namespace {

/// Rounds up, but not for the error in a product such as 0.1 * 30.
int64_t share_of(double fraction, int64_t count) {
  return static_cast<int64_t>(std::ceil(fraction * static_cast<double>(count) * (1 - 1e-12)));
}

}  // namespace

int64_t count_steps(const TrainingConfig& training, int64_t steps_per_epoch) {
  return training.max_steps.value_or(share_of(training.epochs, steps_per_epoch));
}

int64_t count_recomputed_layers(const TrainingConfig& training, const ModelSpec& spec, const Dataset& data,
                                const Collator& collator, at::ScalarType arithmetic, int64_t state,
                                int64_t memory_bytes) {
  if (state >= memory_bytes) {
    throw InputError(
        "the weights, gradients and optimizer state take {}, and this process may use {}; use a smaller "
        "model, a larger machine or, in place of all weights, an adapter (lora.rank)",
        format_bytes(state), format_bytes(memory_bytes));
  }
  if (training.gradient_checkpointing) return share_of(*training.gradient_checkpointing, spec.layer_count());
  int64_t longest = 0;
  for (const Example& example : data.train)
    longest = std::max(longest, example.stream_rows(training.share_prefix));
  if (is_classic(collator.padding)) longest = std::ssize(data.train.front().answers) * collator.max_length;
  const BatchSize& batch = collator.limits;
  const int64_t rows =
      std::clamp(batch.micro_tokens, longest, longest * std::min(batch.micro_pairs, std::ssize(data.train)));
  const int64_t layer_bytes =
      rows * LayerActivations::elements_per_row(spec) * static_cast<int64_t>(c10::elementSize(arithmetic));
  // A shape that is first met in training is warmed up beside the memory that the graphs already hold.
  const bool runs_twice =
      training.compile_model && (collator.padding == Padding::none || collator.padding == Padding::longest);
  const int64_t room = (memory_bytes - state) / (runs_twice ? 4 : 2);
  return spec.layer_count() - std::min(spec.layer_count(), room / layer_bytes);
}

}  // namespace prefopt
