#include "model/footprint.h"

#include <algorithm>
#include <ranges>

#include "base/arithmetic.h"
#include "model/families/quantization.h"

namespace prefopt {

Footprint::Footprint(const ModelSpec& spec, const Execution& execution, int64_t bottleneck_size)
    : execution_(execution),
      head_(spec.head),
      decoding_{.per_text = spec.vocabulary * Execution::kFloatBytes},
      hidden_(spec.hidden * execution.element_bytes()) {
  for (const Layer& layer : spec.layers) {
    const int64_t kept = layer.kept_bytes(spec.hidden, execution) +
                         divide_up(bottleneck_size, spec.layer_count()) * execution.element_bytes();
    kept_before_.push_back(kept_before_.back() + kept);
    most_kept_ = std::max(most_kept_, kept);
    // While a sublayer runs, the later sublayers of its layer hold nothing.
    for (int64_t later = 0; const Layer::Branch& branch : std::views::reverse(layer.branches)) {
      ScratchBytes scratch = branch.sublayer->scratch_bytes(execution);
      scratch.per_token = std::max<int64_t>(scratch.per_token - later, 0);
      scratch_.insert(scratch);
      const DecodingBytes own = branch.sublayer->decoding_bytes(execution);
      decoding_ = {decoding_.per_row + own.per_row, decoding_.per_text + own.per_text,
                   std::max(decoding_.per_key, own.per_key), std::max(decoding_.scratch, own.scratch)};
      later += branch.sublayer->saved_elements() * execution.element_bytes();
    }
  }
  // A CrossLayerState has a value, and a gradient in float32.
  cross_layer_ = spec.cross_layer_elements * (execution.element_bytes() + Execution::kFloatBytes);
  const ProjectionSpec widest = spec.widest_projection();
  if (execution.widens()) weight_copies_ = widest.inputs * widest.outputs() * Execution::kFloatBytes;
  // Plain dequantisation also holds the codes and the scales as tensors of the weight's size.
  weight_copies_ += largest_decoded(spec, execution) *
                    (execution.element_bytes() + (execution.fused ? 0 : 2 * Execution::kFloatBytes));
  bound_ = cross_layer_ + (layers() + 8) * (most_kept_ + hidden_) +
           4 * spec.vocabulary * execution.element_bytes();
  for (const auto& [per_token, per_key, per_sequence, per_padded_key] : scratch_)
    bound_ += per_token + BatchSize::kMostKeysPerToken * per_key + per_sequence +
              BatchSize::kMostSequences * per_padded_key;
}

int64_t Footprint::working_bytes(const Shape& shape) const {
  // Every estimate passes this check before it multiplies, so none overflows.
  constexpr int64_t kMostBytes = 100'000'000'000'000'000;
  if (shape.tokens > kMostBytes / bound_) {
    throw InputError(
        "a micro-batch of {} tokens would take more than the limit of 100 PB; lower data.max_length or "
        "training.micro_batch_tokens",
        shape.tokens);
  }
  int64_t scratch = 0;
  for (const auto& [per_token, per_key, per_sequence, per_padded_key] : scratch_)
    scratch = std::max(scratch, shape.tokens * per_token + (shape.keys + shape.trunk_keys) * per_key +
                                    shape.sequences * (per_sequence + shape.longest_keys * per_padded_key));
  // A sublayer's input and output are also alive, with their gradients.
  return shape.tokens * 4 * hidden_ + weight_copies_ + scratch;
}

Footprint::Bytes Footprint::of_pass(const Shape& shape, int64_t recomputed, int64_t logits_bytes) const {
  const int64_t working = working_bytes(shape);
  const int64_t kept =
      shape.tokens * (cross_layer_ + recomputed * hidden_ + kept_before_.back() - kept_before_[recomputed]);
  // The kept layers are freed before any is recomputed.
  const int64_t in_layers = kept + working + (recomputed == layers() ? shape.tokens * most_kept_ : 0);
  const int64_t head = head_.peak_bytes(shape, execution_, logits_bytes, teacher_width_);
  return {std::max(kept, in_layers - head), head};
}

int64_t Footprint::recomputed_layers(const Shape& shape, const MemoryOptions& options) const {
  int64_t count = options.recomputed_layers;
  while (count < layers() && of_pass(shape, count, options.logits_bytes).total() > options.stream_bytes)
    ++count;
  return count;
}

Footprint::Bytes Footprint::of_scoring(const Shape& shape, int64_t logits_bytes) const {
  const int64_t working = working_bytes(shape);
  const int64_t head = head_.peak_bytes(shape, execution_, logits_bytes, teacher_width_);
  return {std::max<int64_t>(shape.tokens * (cross_layer_ + most_kept_) + working - head, 0), head};
}

DecodingBytes Footprint::of_decoding(int64_t tokens) const {
  DecodingBytes all = decoding_;
  all.scratch += of_scoring({.tokens = tokens, .scored = 1, .keys = execution_.on_gpu ? tokens : 0},
                            MemoryOptions::kLeastLogitsBytes)
                     .total();
  return all;
}

}  // namespace prefopt
