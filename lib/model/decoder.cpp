#include "model/decoder.h"

#include <ATen/ops/tensor.h>

#include "device/profile.h"
#include "ops/dispatch.h"

namespace prefopt {

Decoder::Decoder(const ModelSpec& spec, const Parameters& parameters, const ops::Backend& backend,
                 const Thrift& thrift, const Adapter* adapter)
    : backend_(backend),
      spec_(spec),
      footprint_(spec, backend.type(), backend.on_gpu(), backend.kernels != ops::Kernels::plain),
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

LayerContext Decoder::context_for(const StreamTensors& stream, bool training) const {
  LayerContext context;
  for (size_t kind = 0; kind < (spec_.window > 0 ? 2 : 1); ++kind) {
    const ops::Heads heads{spec_.heads, spec_.key_value_heads, spec_.head_width, spec_.attention_scale,
                           kind == 0 ? 0 : spec_.window};
    context.angles[kind] =
        ops::rope_angles(stream.positions, rope_frequencies_[kind], spec_.ropes[kind].scale);
    context.attention[kind] = stream.attention(backend_, heads);
  }
  if (training) context.row_keys = stream.row_keys;
  context.unit_rows = stream.unit_rows;
  return context;
}

Decoder::Pass Decoder::run(const StreamTensors& stream, bool keep) const {
  LayerContext context = context_for(stream, keep);
  const int64_t recomputed = footprint_.recomputed_layers(stream.shape, thrift_);
  std::vector<LayerActivations> kept;
  Residual residual{embedding_.value.index_select(0, stream.tokens), {}};
  if (spec_.embedding_scale != 1) residual.stream.mul_(spec_.embedding_scale);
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
