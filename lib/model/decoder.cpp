#include "model/decoder.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "device/profile.h"

namespace prefopt {

Decoder::Decoder(const ModelSpec& spec, const Parameters& parameters, const ops::Backend& backend,
                 const MemoryOptions& memory_options, const Adapter* adapter)
    : backend_(backend),
      spec_(spec),
      weights_(spec, parameters, adapter),
      footprint_(spec, {backend.type(), backend.on_gpu(), backend.kernels != ops::Kernels::plain},
                 adapter != nullptr ? adapter->spec.bottleneck_size() : 0),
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

Decoder::Pass Decoder::run(const StreamTensors& stream, bool training) const {
  StreamContext context = context_at(stream.positions);
  for (const ops::Heads& heads : spec_.attention_heads)
    context.attention[heads] = stream.attention(backend_, heads);
  if (spec_.is_recurrent)
    context.tree.emplace(stream.previous, stream.shape.sequences,
                         ops::TokenTree::chunk_size_for(backend_.kernels));
  if (training) context.dropout_keys = stream.dropout_keys;
  context.units = {stream.unit_tokens, backend_.kernels, device()};
  const int64_t recomputed = footprint_.recomputed_layers(stream.shape, memory_options_);

  weights_.begin(training ? Traffic::Pass::forward_and_backward : Traffic::Pass::forward);
  size_t block = 0;
  Residual residual = spec_.embedding.forward(stream.tokens, borrow(block, context));
  std::vector<Layer::Activations> kept;
  for (const Layer& layer : spec_.layers) {
    Layer::Activations activations;
    residual = layer.forward(std::move(residual), borrow(++block, context), activations);
    if (std::ssize(kept) < recomputed) Layer::keep_only_input(activations);
    if (training) kept.push_back(std::move(activations));
  }
  Head::Pass head =
      spec_.head.forward(residual, stream, borrow(++block, context), memory_options_.logits_bytes);
  return {std::move(context), std::move(kept), std::move(head)};
}

Decoder::Pass Decoder::forward(const StreamTensors& stream) const {
  const Phase phase("forward");
  return run(stream, true);
}

void Decoder::backward(const StreamTensors& stream, Pass pass, const at::Tensor& d_scores,
                       const BlockDone& block_done) const {
  const Phase phase("backward");
  size_t block = spec_.blocks.size() - 1;
  at::Tensor d_stream =
      spec_.head.backward(d_scores, std::move(pass.head), stream, borrow(block, pass.context));
  for (size_t layer = spec_.layers.size(); layer-- > 0;) {
    d_stream = spec_.layers[layer].backward(std::move(d_stream), std::move(pass.layers[layer]),
                                            borrow(--block, pass.context));
    if (block_done) block_done(block);
  }
  spec_.embedding.backward_from(d_stream, stream.tokens, borrow(--block, pass.context));
}

at::Tensor Decoder::next_logits(TokenSpan tokens, Cache& cache) const {
  // A long prompt goes in pieces, which bounds the attention scores that exist at once.
  constexpr int64_t kMostTokens = 256;
  cache.layers.resize(spec_.layers.size());
  Residual residual;
  for (const at::Tensor& piece : at::tensor(at::ArrayRef<Token>(tokens.data(), tokens.size()))
                                     .to(device(), at::kLong)
                                     .split(kMostTokens)) {
    const int64_t first = std::exchange(cache.length, cache.length + piece.size(0));
    StreamContext context = context_at(at::arange(first, cache.length, piece.options()));
    if (spec_.is_recurrent) context.tree = ops::TokenTree::chain(piece.size(0), device());
    weights_.begin(Traffic::Pass::forward);
    residual = spec_.embedding.forward(piece, borrow(0, context));
    for (size_t layer = 0; layer < spec_.layers.size(); ++layer)
      residual =
          spec_.layers[layer].decode(std::move(residual), borrow(layer + 1, context), cache.layers[layer]);
  }
  return spec_.head.next_logits(residual, borrow(spec_.blocks.size() - 1, {backend_.kernels}));
}

}  // namespace prefopt
