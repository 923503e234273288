#include "model/decoder.h"

#include <ATen/ops/tensor.h>

#include "ops/rms_norm.h"

namespace prefopt {

Decoder::Decoder(const ModelSpec& spec, const Parameters& parameters, ops::Kernels kernels,
                 int64_t recomputed_layers)
    : kernels_(kernels),
      heads_{spec.heads, spec.key_value_heads, spec.head_width},
      epsilon_(spec.norm_epsilon),
      recomputed_layers_(recomputed_layers),
      padding_token_(spec.padding_token),
      rope_frequencies_(at::tensor(spec.rope_frequencies)),
      embedding_(parameters.weight("model.embed_tokens.weight")),
      final_norm_(parameters.weight("model.norm.weight")),
      head_(spec.tied ? embedding_ : parameters.weight("lm_head.weight")) {
  for (int64_t index = 0; index < spec.layers; ++index)
    layers_.emplace_back(spec, parameters, index, kernels);
}

Decoder::Pass Decoder::run(const Stream& stream, bool keep) const {
  const at::Tensor tokens = at::tensor(stream.tokens);
  const at::Tensor scored_rows = at::tensor(stream.scored_rows);
  const at::Tensor cells = at::tensor(stream.cells);
  LayerContext context{ops::rope_angles(at::tensor(stream.positions), rope_frequencies_),
                       {stream.sequences, heads_}};

  std::vector<LayerActivations> kept;
  Residual residual{embedding_.value.index_select(0, tokens), {}};
  for (const Layer& layer : layers_) {
    LayerActivations activations = layer.activate(residual, context);
    residual = layer.output(activations);
    if (std::ssize(kept) < recomputed_layers_) activations = {activations.input, {}, {}, {}, {}};
    if (keep) kept.push_back(std::move(activations));
  }

  const ops::Normed last =
      ops::add_rms_norm(kernels_, residual.stream.index_select(0, scored_rows),
                        residual.branch.index_select(0, scored_rows), final_norm_.value, epsilon_);
  ops::HeadPass head(kernels_, last.normed, head_, at::tensor(stream.targets));
  const at::Tensor scores = tokens.new_zeros({stream.examples, stream.columns}, at::kDouble);
  scores.view(-1).index_add_(0, cells, head.log_probs().to(at::kDouble));
  return {scores, tokens, scored_rows, cells, std::move(context), std::move(kept), last.sum, std::move(head)};
}

void Decoder::backward(Pass pass, const at::Tensor& d_scores,
                       const std::function<void(int64_t)>& layer_done) const {
  const at::Tensor d_normed =
      std::move(pass.head).backward(d_scores.reshape(-1).index_select(0, pass.cells).to(at::kFloat));
  const at::Tensor d_scored =
      ops::add_rms_norm_backward(kernels_, d_normed, {}, pass.last_sum, final_norm_, epsilon_);
  at::Tensor d_stream =
      d_scored.new_zeros({pass.tokens.size(0), d_scored.size(1)}).index_add_(0, pass.scored_rows, d_scored);
  for (int64_t index = std::ssize(layers_) - 1; index >= 0; --index) {
    d_stream = layers_[index].backward(d_stream, std::move(pass.layers[index]), pass.context);
    if (layer_done) layer_done(index);
  }
  if (padding_token_) d_stream.masked_fill_(pass.tokens.eq(*padding_token_).unsqueeze(1), 0);
  embedding_.gradient.index_add_(0, pass.tokens, d_stream);
}

}  // namespace prefopt
