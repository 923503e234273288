#include "model/decoder.h"

#include <ATen/ops/tensor.h>

#include "model/device/profile.h"
#include "model/ops/linear/matmul.h"

namespace prefopt {

Decoder::Decoder(const ModelSpec& spec, const Parameters& parameters, const ops::Backend& backend,
                 const MemoryOptions& memory_options, const Adapter* adapter)
    : backend_(backend),
      spec_(spec),
      weights_(spec, parameters, adapter),
      footprint_(spec, execution(), adapter != nullptr ? adapter->spec.bottleneck_size() : 0),
      memory_options_(memory_options) {
  for (const RopeSpec& rope : spec.ropes)
    rope_frequencies_.push_back(at::tensor(rope.frequencies).to(device()));
}

StreamContext Decoder::context_at(const at::Tensor& positions) const {
  StreamContext context{backend_.kernels};
  for (size_t index = 0; const RopeSpec& rope : spec_.ropes)
    context.angles.push_back(ops::rope_angles(positions, rope_frequencies_[index++], rope.scale));
  if (!spec_.ropes.empty() && spec_.ropes[0].query_growth != 0) {
    const RopeSpec& rope = spec_.ropes[0];
    context.query_scales =
        positions.floor_divide(rope.original_positions).log1p().mul_(rope.query_growth).add_(1).unsqueeze(1);
  }
  return context;
}

std::pair<Decoder::Pass, Residual> Decoder::run_layers(const StreamTensors& stream, bool training) const {
  StreamContext context = context_at(stream.positions);
  for (const ops::Heads& heads : spec_.attention_heads)
    context.attention[heads] = stream.attention(backend_, heads);
  if (spec_.is_recurrent)
    context.tree.emplace(stream.previous, stream.segments, ops::TokenTree::chunk_size_for(backend_.kernels));
  context.observer = observer_;
  if (training) context.dropout_keys = stream.dropout_keys;
  context.units = {stream.unit_tokens, backend_.kernels, device()};
  const int64_t recomputed = footprint_.recomputed_layers(stream.shape, memory_options_);

  weights_.begin(training ? WeightGatherer::Pass::forward_and_backward : WeightGatherer::Pass::forward);
  size_t block = 0;
  Residual residual = spec_.embedding.forward(stream.tokens, borrow(block, context));
  std::vector<Layer::Activations> kept;
  for (const Layer& layer : spec_.layers) {
    Layer::Activations activations;
    residual = layer.forward(std::move(residual), borrow(++block, context), activations);
    if (std::ssize(kept) < recomputed) Layer::keep_only_input(activations);
    if (training) kept.push_back(std::move(activations));
  }
  return {Pass{std::move(context), std::move(kept), {}}, std::move(residual)};
}

Decoder::Pass Decoder::run(const StreamTensors& stream, bool training) const {
  auto [pass, residual] = run_layers(stream, training);
  pass.head = spec_.head.forward(residual, stream, borrow_head(pass.context), memory_options_.logits_bytes,
                                 teacher_ != nullptr
                                     ? std::optional(teacher_->read(stream.teacher_rows, stream.shape.scored))
                                     : std::nullopt);
  return std::move(pass);
}

at::Tensor Decoder::predict(const StreamTensors& stream) const {
  const Pass pass = run(stream, false);
  if (pass.head.teacher) spec_.head.compare(pass.head, stream, borrow_head(pass.context));
  return pass.predictions();
}

at::Tensor Decoder::last_states(const StreamTensors& stream) const {
  const auto [pass, residual] = run_layers(stream, false);
  return spec_.head.states(residual, stream.scored_tokens, borrow_head(pass.context));
}

at::Tensor Decoder::head_weight() const {
  const StreamContext context{backend_.kernels};
  return borrow_head(context)[spec_.head.weight()].value;
}

Decoder::Pass Decoder::forward(const StreamTensors& stream) const {
  const Phase phase("forward");
  return run(stream, true);
}

void Decoder::backward(const StreamTensors& stream, Pass pass, const at::Tensor& d_predictions,
                       const BlockDone& block_done) const {
  const Phase phase("backward");
  size_t block = spec_.blocks.size() - 1;
  at::Tensor d_stream =
      spec_.head.backward(d_predictions, std::move(pass.head), stream, borrow(block, pass.context));
  for (size_t layer = spec_.layers.size(); layer-- > 0;) {
    d_stream = spec_.layers[layer].backward(std::move(d_stream), std::move(pass.layers[layer]),
                                            borrow(--block, pass.context));
    if (block_done) block_done(block);
  }
  spec_.embedding.backward_from(d_stream, stream.tokens, borrow(--block, pass.context));
}

at::Tensor Decoder::decode(const DecodingPass& pass) const {
  const StreamContext context = context_at(pass.positions);
  const ops::BatchInvariance invariance;
  weights_.begin(WeightGatherer::Pass::forward);
  size_t block = 0;
  Residual residual = spec_.embedding.forward(pass.tokens, borrow(block, context));
  for (const Layer& layer : spec_.layers)
    residual = layer.decode(std::move(residual), borrow(++block, context), pass);
  return spec_.head.next_logits(residual, pass.last_tokens, borrow(++block, context));
}

at::Tensor Decoder::next_logits(std::span<const Continuation> texts, DecodingCache& cache) const {
  const DecodingPass pass(texts, spec_, backend_.kernels, backend_.options, cache);
  const bool takes_graph = pass.has_fixed_shape && backend_.on_gpu() && !is_sharded();
  const at::Tensor logits =
      takes_graph ? cache.graphs.run(pass.tokens.size(0), [&] { return decode(pass); }) : decode(pass);
  return logits.narrow(0, 0, std::ssize(texts));
}

}  // namespace prefopt
