#include "model/footprint.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ops/head.h"

namespace prefopt {
namespace {

/// The elements that a row has in LayerActivations.
int64_t kept_elements(const ModelSpec& spec) {
  const int64_t query_key = (spec.heads + spec.key_value_heads) * spec.head_width;
  return (spec.mlp.norm_after.empty() ? 2 : 4) * spec.hidden +
         (spec.family->query_key_norm == Family::QueryKeyNorm::none ? 2 : 3) * query_key + spec.heads +
         2 * spec.intermediate;
}

}  // namespace

Footprint::Footprint(const ModelSpec& spec, at::ScalarType type, bool on_gpu, bool fused,
                     int64_t bottleneck_size)
    : layers_(spec.layer_count()) {
  constexpr int64_t kWide = sizeof(float);
  const auto element = static_cast<int64_t>(c10::elementSize(type));
  const bool widens = !on_gpu && type != at::kFloat;
  const bool runs_twins = !fused || widens;
  const int64_t queries = spec.heads * spec.head_width;
  const int64_t keys = spec.key_value_heads * spec.head_width;
  hidden_row_ = spec.hidden * element;
  kept_row_ = (kept_elements(spec) + divide_up(bottleneck_size, layers_)) * element;
  mlp_row_ = spec.intermediate * (2 * element + (runs_twins ? (type == at::kFloat ? 13 : 15) * kWide : 0));
  // A GPU gathers keys and values, and its backward sums the queries' gradient in float32.
  attention_row_ = (2 * queries + 2 * keys) * element + (on_gpu ? queries * (element + kWide) : 0);
  // Flash attention gives those sums 128 more rows for each sequence.
  sequence_bytes_ = on_gpu && type != at::kFloat ? 128 * queries * kWide : 0;
  key_row_ = on_gpu ? (2 * queries + 6 * keys) * element + 2 * keys * kWide : 2 * queries * kWide;
  logits_row_ = round_up(spec.vocabulary, ops::HeadPass::kVocabularyMultiple) * element;
  logits_copies_row_ = runs_twins ? spec.vocabulary * kWide * (type == at::kFloat ? 2 : 3) : 0;
  widened_matrix_ = widens ? 2 * spec.intermediate * spec.hidden * kWide : 0;
  widened_head_ = widens ? spec.vocabulary * spec.hidden * kWide : 0;
}

int64_t Footprint::working_bytes(const Shape& shape) const {
  // Every estimate comes through here before it multiplies, so none overflows.
  constexpr int64_t kMostBytes = 100'000'000'000'000'000;
  const int64_t for_each_row = (layers_ + 8) * (kept_row_ + hidden_row_) + mlp_row_ + attention_row_ +
                               8 * key_row_ + sequence_bytes_ + 4 * logits_row_;
  if (shape.rows > kMostBytes / for_each_row) {
    throw InputError(
        "a micro-batch of {} tokens would take more than the limit of 100 PB; lower data.max_length or "
        "training.micro_batch_tokens",
        shape.rows);
  }
  return shape.rows * 4 * hidden_row_ + widened_matrix_ +
         std::max(shape.rows * mlp_row_,
                  shape.rows * attention_row_ + shape.keys * key_row_ + shape.sequences * sequence_bytes_);
}

int64_t Footprint::head_bytes(const Shape& shape, int64_t logits_bytes) const {
  const int64_t chunk = std::min(std::max<int64_t>(logits_bytes / logits_row_, 1), shape.scored);
  return chunk * (logits_row_ + logits_copies_row_) + (shape.rows + 3 * shape.scored) * hidden_row_ +
         widened_head_;
}

Footprint::Bytes Footprint::of_pass(const Shape& shape, int64_t recomputed, int64_t logits_bytes) const {
  const int64_t working = working_bytes(shape);
  const int64_t kept = shape.rows * (recomputed * hidden_row_ + (layers_ - recomputed) * kept_row_);
  // The kept layers are freed before any is recomputed.
  const int64_t in_layers = kept + working + (recomputed == layers_ ? shape.rows * kept_row_ : 0);
  const int64_t head = head_bytes(shape, logits_bytes);
  return {std::max(kept, in_layers - head), head};
}

int64_t Footprint::recomputed_layers(const Shape& shape, const Thrift& thrift) const {
  int64_t count = thrift.recomputed_layers;
  while (count < layers_ && of_pass(shape, count, thrift.logits_bytes).total() > thrift.stream_bytes) ++count;
  return count;
}

Footprint::Bytes Footprint::of_scoring(const Shape& shape, int64_t logits_bytes) const {
  const int64_t working = working_bytes(shape);
  const int64_t head = head_bytes(shape, logits_bytes);
  return {std::max<int64_t>(shape.rows * kept_row_ + working - head, 0), head};
}

}  // namespace prefopt
