#include "model/decoder.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>

#include "ops/rms_norm.h"

namespace prefopt {

Decoder::Decoder(const ModelSpec& spec, const Parameters& parameters, const ops::Backend& backend,
                 int64_t recomputed_layers)
    : backend_(backend),
      heads_{spec.heads, spec.key_value_heads, spec.head_width},
      epsilon_(spec.norm_epsilon),
      recomputed_layers_(recomputed_layers),
      padding_token_(spec.padding_token),
      rope_frequencies_(at::tensor(spec.rope_frequencies).to(device())),
      embedding_(parameters.weight("model.embed_tokens.weight")),
      final_norm_(parameters.weight("model.norm.weight")),
      head_(spec.tied ? embedding_ : parameters.weight("lm_head.weight")) {
  constexpr int64_t kWidestFlashHead = 256;
  if (backend.packed_attention && backend.type() != at::kFloat && spec.head_width > kWidestFlashHead) {
    throw InputError("flash attention takes a head_dim of up to {}, not {}; set training.precision=fp32",
                     kWidestFlashHead, spec.head_width);
  }
  for (int64_t index = 0; index < spec.layers; ++index)
    layers_.emplace_back(spec, parameters, index, backend.kernels);
}

Decoder::Pass Decoder::run(const StreamTensors& stream, bool keep) const {
  LayerContext context{ops::rope_angles(stream.positions, rope_frequencies_),
                       backend_.packed_attention ? ops::packed_attention(stream.packing, stream.shape, heads_)
                                                 : ops::sequence_attention(stream.sequences, heads_)};
  std::vector<LayerActivations> kept;
  Residual residual{embedding_.value.index_select(0, stream.tokens), {}};
  for (const Layer& layer : layers_) {
    LayerActivations activations = layer.activate(residual, context);
    residual = layer.output(activations);
    if (std::ssize(kept) < recomputed_layers_) activations = {activations.input, {}, {}, {}, {}};
    if (keep) kept.push_back(std::move(activations));
  }

  const ops::Normed last =
      ops::add_rms_norm(backend_.kernels, residual.stream.index_select(0, stream.scored_rows),
                        residual.branch.index_select(0, stream.scored_rows), final_norm_.value, epsilon_);
  ops::HeadPass head(backend_.kernels, last.normed, head_, stream.targets,
                     ops::logits_budget_bytes(device()));
  const at::Tensor sums = stream.counts.new_zeros({stream.counts.numel() + 1})
                              .index_add_(0, stream.cells, head.log_probs().to(at::kDouble));
  return {sums.slice(0, 0, -1).view_as(stream.counts), std::move(context), std::move(kept), last.sum,
          std::move(head)};
}

void Decoder::backward(const StreamTensors& stream, Pass pass, const at::Tensor& d_scores,
                       const std::function<void(int64_t)>& layer_done) const {
  const at::Tensor d_log_probs =
      at::constant_pad_nd(d_scores.reshape(-1), {0, 1}).index_select(0, stream.cells);
  const at::Tensor d_normed = std::move(pass.head).backward(d_log_probs.to(at::kFloat));
  const at::Tensor d_scored =
      ops::add_rms_norm_backward(backend_.kernels, d_normed, {}, pass.last_sum, final_norm_, epsilon_);
  at::Tensor d_stream =
      d_scored.new_zeros({stream.shape.rows, d_scored.size(1)}).index_add_(0, stream.scored_rows, d_scored);
  for (int64_t index = std::ssize(layers_) - 1; index >= 0; --index) {
    d_stream = layers_[index].backward(d_stream, std::move(pass.layers[index]), pass.context);
    if (layer_done) layer_done(index);
  }
  if (padding_token_) d_stream.masked_fill_(stream.tokens.eq(*padding_token_).unsqueeze(1), 0);
  embedding_.gradient.index_add_(0, stream.tokens, d_stream.to(at::kFloat));
}

}  // namespace prefopt
