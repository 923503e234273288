#include "model/decoder.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "device/profile.h"
#include "ops/dispatch.h"

namespace prefopt {

Decoder::Decoder(const ModelSpec& spec, const Parameters& parameters, const ops::Backend& backend,
                 const Thrift& thrift, const Adapter* adapter)
    : backend_(backend),
      spec_(spec),
      footprint_(spec, backend.type(), backend.on_gpu(), backend.kernels != ops::Kernels::plain,
                 adapter != nullptr ? adapter->spec.bottleneck_size() : 0),
      thrift_(thrift),
      rope_frequencies_{at::tensor(spec.ropes[0].frequencies).to(device()),
                        at::tensor(spec.ropes[1].frequencies).to(device())},
      embedding_(parameters.weight(kEmbedding)),
      final_norm_(spec, parameters, "model.norm", backend.kernels),
      head_(spec.tied ? embedding_ : parameters.weight(kHead)) {
  backend.check_head_width(spec.head_width);
  for (int64_t index = 0; index < spec.layer_count(); ++index)
    layers_.emplace_back(spec, parameters, adapter, index, backend.kernels);
}

Residual Decoder::embed(const at::Tensor& tokens) const {
  Residual residual{embedding_.value.index_select(0, tokens), {}};
  if (spec_.embedding_scale != 1) residual.stream.mul_(spec_.embedding_scale);
  return residual;
}

LayerContext Decoder::context_at(const at::Tensor& positions) const {
  LayerContext context;
  for (size_t kind = 0; kind < layer_kinds(); ++kind)
    context.angles[kind] = ops::rope_angles(positions, rope_frequencies_[kind], spec_.ropes[kind].scale);
  return context;
}

LayerContext Decoder::context_for(const StreamTensors& stream, bool training) const {
  LayerContext context = context_at(stream.positions);
  for (size_t kind = 0; kind < layer_kinds(); ++kind)
    context.attention[kind] = stream.attention(backend_, heads_of(spec_, kind == 1));
  if (training) context.row_keys = stream.row_keys;
  context.units = {stream.unit_rows, backend_.kernels, device()};
  return context;
}

Decoder::Pass Decoder::run(const StreamTensors& stream, bool keep) const {
  LayerContext context = context_for(stream, keep);
  const int64_t recomputed = footprint_.recomputed_layers(stream.shape, thrift_);
  std::vector<LayerActivations> kept;
  Residual residual = embed(stream.tokens);
  for (const Layer& layer : layers_) {
    LayerActivations activations = layer.activate(residual, context);
    residual = layer.output(activations, context);
    if (std::ssize(kept) < recomputed) activations = {activations.input};
    if (keep) kept.push_back(std::move(activations));
  }

  const ops::Normed last = final_norm_.add_and_apply(residual.stream.index_select(0, stream.scored_rows),
                                                     residual.branch.index_select(0, stream.scored_rows));
  ops::HeadPass head(backend_.kernels, last.normed, head_, stream.targets, thrift_.logits_bytes);
  const at::Tensor sums = stream.counts.new_zeros({stream.counts.numel() + 1})
                              .index_add_(0, stream.cells, head.log_probs().to(at::kDouble));
  return {sums.index_select(0, stream.sources).view_as(stream.counts), std::move(context), std::move(kept),
          last.sum, std::move(head)};
}

at::Tensor Decoder::next_logits(TokenSpan tokens, Cache& cache) const {
  // A long prompt goes in pieces, which bounds the attention scores that exist at once.
  constexpr int64_t kMostRows = 256;
  cache.resize(layers_.size());
  Residual residual;
  for (const at::Tensor& piece : at::tensor(at::ArrayRef<Token>(tokens.data(), tokens.size()))
                                     .to(device(), at::kLong)
                                     .split(kMostRows)) {
    const int64_t first = cache.front().length();
    LayerContext context = context_at(at::arange(first, first + piece.size(0), piece.options()));
    residual = embed(piece);
    for (size_t index = 0; index < layers_.size(); ++index) {
      context.cache = &cache[index];
      LayerActivations activations = layers_[index].activate(residual, context);
      residual = layers_[index].output(activations, context);
    }
  }
  // Copies, since a GPU's kernels want aligned rows.
  const ops::Normed last =
      final_norm_.add_and_apply(residual.stream.slice(0, -1).clone(), residual.branch.slice(0, -1).clone());
  return ops::linear(backend_.kernels, last.normed, {head_, {}}).view(-1);
}

Decoder::Pass Decoder::forward(const StreamTensors& stream) const {
  const Phase phase("forward");
  return run(stream, true);
}

void Decoder::backward(const StreamTensors& stream, Pass pass, const at::Tensor& d_scores,
                       const std::function<void(int64_t)>& layer_done) const {
  const Phase phase("backward");
  const at::Tensor d_log_probs = d_scores.new_zeros({d_scores.numel() + 1})
                                     .index_add_(0, stream.sources, d_scores.reshape(-1))
                                     .index_select(0, stream.cells);
  const at::Tensor d_normed = std::move(pass.head).backward(d_log_probs.to(at::kFloat));
  const at::Tensor d_scored = ops::widen(final_norm_.backward(d_normed, pass.last_sum));
  at::Tensor d_stream = d_scored.new_zeros({stream.shape.rows, d_scored.size(1)})
                            .index_add_(0, stream.scored_rows, d_scored)
                            .to(d_normed.scalar_type());
  for (int64_t index = std::ssize(layers_) - 1; index >= 0; --index) {
    d_stream = layers_[index].backward(d_stream, std::move(pass.layers[index]), pass.context);
    if (layer_done) layer_done(index);
  }
  if (!embedding_.gradient.defined()) return;
  if (spec_.padding_token) d_stream.masked_fill_(stream.tokens.eq(*spec_.padding_token).unsqueeze(1), 0);
  embedding_.gradient.index_add_(0, stream.tokens, d_stream.to(at::kFloat), spec_.embedding_scale);
}

}  // namespace prefopt
