#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "base/arithmetic.h"
#include "data/stream/segment.h"
#include "model/ops/linear/experts.h"
#include "model/ops/linear/grouped_matmul.h"
#include "model/ops/recurrent/convolution.h"
#include "model/ops/recurrent/delta_rule.h"
#include "model/ops/rowwise/gated_norm.h"
#include "model/ops/rowwise/swiglu.h"
#include "train/selftest/checks.h"

namespace prefopt::selftest {
namespace {

/// A tree with a prompt shorter than the convolution, three branches of which one forks, and a second root.
ops::TokenTree forked_tree(const Inputs& in, int64_t rows) {
  const int64_t longest = 5 * rows + 31;
  const std::vector<Sequence> sequences = sequences_of(std::vector<Segment>{{0, 2},
                                                                            {2, 1, 0},
                                                                            {3, rows, 0},
                                                                            {3 + rows, 1, 2},
                                                                            {4 + rows, longest, 2},
                                                                            {4 + rows + longest, 2, 0},
                                                                            {6 + rows + longest, rows}});
  return ops::TokenTree::upload(previous_tokens(sequences), std::ssize(sequences) + 1,
                                ops::TokenTree::chunk_size_for(in.backend.kernels),
                                in.backend.options.device());
}

template <ops::Activation kActivation>
Trial tree_convolution(Inputs& in, int64_t rows, int64_t width) {
  const ops::TokenTree tree = forked_tree(in, rows / 5);
  const int64_t tokens = tree.previous.size(0);
  return {[=, kernels = in.backend.kernels, x = in.stored({tokens, width + 8}).narrow(1, 0, width),
           d_x = in.stored({tokens, width + 8}).narrow(1, 0, width), d_out = in.stored({tokens, width}),
           weight = Weight{in.stored({width, 1, 4}), in.floats({width, 1, 4})}] {
    ops::convolution_backward(kernels, d_out, x, weight, tree, d_x, kActivation);
    return std::vector{ops::convolution(kernels, x, weight.value, tree.previous, kActivation), d_x,
                       weight.gradient};
  }};
}

Trial tree_delta_rule(Inputs& in, int64_t rows, int64_t width) {
  const ops::DeltaHeads heads =
      width > 1024 ? ops::DeltaHeads{2, 4, 128, 128} : ops::DeltaHeads{1, 2, width / 128 * 8, width / 8};
  const ops::TokenTree tree = forked_tree(in, rows);
  const int64_t tokens = tree.previous.size(0);
  // Keys of about unit length or less keep the state bounded. A power of two changes no digit.
  const ops::DeltaInputs inputs{in.stored({tokens, heads.qkv()}).mul_(width > 1024 ? 0.0625 : 0.25),
                                in.floats({tokens, heads.value}).abs_().mul_(-0.1),
                                in.floats({tokens, heads.value}).sigmoid_()};
  return {[=, kernels = in.backend.kernels, d_out = in.stored({tokens, heads.values()})] {
    const ops::DeltaInputs gradients = ops::delta_rule_backward(kernels, d_out, inputs, heads, tree);
    return std::vector{ops::delta_rule(kernels, inputs, heads, tree), gradients.qkv, gradients.log_decay,
                       gradients.beta};
  }};
}

Trial gated_heads(Inputs& in, int64_t rows, int64_t width) {
  const int64_t head_width = width % 128 == 0 ? 128 : 43;
  return {[=, kernels = in.backend.kernels, x = in.stored({rows, width}), gradient = in.stored({rows, width}),
           gate = in.stored({rows, width + 8}).narrow(1, 0, width), d_gate = in.stored({rows, width + 8}),
           weight = Weight{in.stored({head_width}), in.floats({head_width})}] {
            ops::gated_norm_backward(kernels, gradient, x, gate, weight, 1e-6, d_gate.narrow(1, 0, width));
            return std::vector{ops::gated_norm(kernels, x, gate, weight.value, 1e-6), gradient, d_gate,
                               weight.gradient};
          },
          8};
}

template <bool kClamped>
Trial scaled_swiglu(Inputs& in, int64_t rows, int64_t width) {
  const ops::Gate form = kClamped ? ops::Gate{1.702, 0, 1, 1, true} : ops::Gate();
  return {[form, kernels = in.backend.kernels, gate_up = in.stored({rows, 2 * width}),
           d_out = in.stored({rows, width}), scales = in.floats({rows})] {
            const at::Tensor out = ops::scaled_swiglu(kernels, gate_up, scales, form);
            return std::vector{out, ops::scaled_swiglu_backward(kernels, d_out, gate_up, scales, form),
                               gate_up};
          },
          8};
}

constexpr int64_t kExperts = 5;

/// Two of the experts for each token, unevenly. The fourth expert gets no token.
at::Tensor uneven_choices(const Inputs& in, int64_t tokens) {
  const at::Tensor drawn =
      at::arange(2 * tokens, in.backend.options.dtype(at::kLong)).mul(7).remainder(11).remainder(4);
  return drawn.add(drawn.eq(3)).view({tokens, 2});
}

/// A trained projection of experts, with LoRA.
template <int64_t kOutputs, int64_t kRank>
Trial routed_projection(Inputs& in, int64_t rows, int64_t width) {
  const auto weight = [&](at::IntArrayRef shape) { return Weight{in.stored(shape), in.floats(shape)}; };
  const ops::Projection projection{
      weight({kExperts, kOutputs, width}),
      {},
      {{weight({kRank * kExperts, width}), {{weight({kOutputs, kRank * kExperts}), 0}}, 0.5, {}}}};
  return {[=, kernels = in.backend.kernels, choices = uneven_choices(in, rows), x = in.stored({rows, width}),
           d_out = in.stored({rows, kOutputs})] {
    const ops::Routing routing(kernels, choices, kExperts);
    const ops::LowRank& update = projection.updates[0];
    return std::vector{routing.collect(ops::expert_linear(kernels, routing.spread(x), projection, routing)),
                       routing.collect(ops::expert_linear_backward(kernels, routing.spread(d_out),
                                                                   routing.spread(x), projection, routing)),
                       projection.weight.gradient, update.down.gradient, update.ups[0].weight.gradient};
  }};
}

/// Checks experts in NF4. The weights also run through the large tiles, which some GPUs leave to LibTorch.
Trial quantized_experts(Inputs& in, int64_t rows, int64_t width) {
  constexpr int64_t kOutputs = 144;
  const QuantizedFormat format{.matrices = 2 * kExperts};
  const at::Tensor weights = in.floats({kExperts, kOutputs, width});
  ops::Projection projection;
  std::ranges::copy(
      matrices_in(format, weights.sizes(), quantize_nf4(format, weights.cpu()).to(weights.device())),
      std::back_inserter(projection.parts));
  return {[=, kernels = in.backend.kernels, choices = uneven_choices(in, rows),
           dense = weights.to(in.backend.type()), x = in.stored({2 * rows, width}),
           d_out = in.stored({2 * rows, kOutputs})] {
    const ops::Routing routing(kernels, choices, kExperts);
    const at::Tensor out = ops::expert_linear(kernels, x, projection, routing);
    const at::Tensor d_x = ops::expert_linear_backward(kernels, d_out, x, projection, routing);
    ops::grouped_matmul_into(kernels, out, x, dense.mT(), routing, true, 0.5);
    ops::grouped_matmul_into(kernels, d_x, d_out, dense, routing, true, 0.5);
    return std::vector{out, d_x};
  }};
}

/// Decodes NF4 that was made on the CPU, and then some of the same bytes as codes of 8 bits in tiles.
Trial dequantization(Inputs& in, int64_t rows, int64_t width) {
  const QuantizedFormat nf4, tiled{.bits = 8, .block = 32, .tile_rows = 3, .is_nested = false};
  const at::Tensor bytes = quantize_nf4(nf4, in.floats({rows, width}).cpu()).to(in.backend.options.device());
  const QuantizedMatrix nibbles(nf4, rows, width, bytes);
  const QuantizedMatrix whole(tiled, rows / 2, width,
                              bytes.new_zeros({QuantizedMatrix::bytes_for(tiled, rows / 2, width)}));
  whole.codes.copy_(nibbles.codes.narrow(0, 0, whole.codes.numel()));
  for (const at::Tensor& part : {whole.book, whole.scales}) part.copy_(in.floats(part.sizes()));
  return {
      [=, kernels = in.backend.kernels, like = in.stored({1})] {
        return std::vector{ops::decode_weight(kernels, std::array<ops::WeightPart, 2>{nibbles, whole}, like)};
      },
      1.5};
}

/// Checks experts in MXFP4, which a GPU decodes a few at a time, on rows of an embedding that lies on the
/// host.
Trial mxfp4_experts(Inputs& in, int64_t rows, int64_t width) {
  constexpr int64_t kOutputs = 40, kBlock = 32;
  const std::vector<int64_t> shape{kExperts, round_up(width, kBlock), kOutputs};
  const auto bytes = [&](int64_t count, int64_t range) {
    return in.floats({count}).mul(1e3).abs().to(at::kCPU, at::kLong).remainder(range).to(at::kByte);
  };
  const int64_t size = c10::multiply_integers(shape);
  const at::Tensor codes = bytes(size / 2, 256), exponents = bytes(size / kBlock, 4).add_(123);
  ops::Projection projection;
  std::ranges::copy(matrices_in(mxfp4_format(kExperts), shape,
                                pack_mxfp4(shape, codes, exponents).to(in.backend.options.device())),
                    std::back_inserter(projection.parts));
  const at::Tensor table = in.stored({kExperts, shape[1]});
  return {[=, kernels = in.backend.kernels, choices = uneven_choices(in, rows),
           on_host = table.is_cuda() ? table.cpu().pin_memory() : table,
           d_out = in.stored({2 * rows, kOutputs})] {
    const ops::Routing routing(kernels, choices, kExperts);
    const at::Tensor x = ops::gather_rows(kernels, on_host, choices.view(-1));
    return std::vector{ops::expert_linear(kernels, x, projection, routing),
                       ops::expert_linear_backward(kernels, d_out, x, projection, routing)};
  }};
}

}  // namespace

std::vector<Check> quantization_checks() { return {{"dequantising", dequantization}}; }

std::vector<Check> recurrence_checks() {
  return {{"convolution", tree_convolution<ops::Activation::silu>},
          {"convolution, linear", tree_convolution<ops::Activation::none>},
          {"delta rule", tree_delta_rule},
          {"gated norm", gated_heads},
          recurrent_decoding_check()};
}

std::vector<Check> expert_checks() {
  return {{"SwiGLU, scaled", scaled_swiglu<false>},
          {"SwiGLU, clamped", scaled_swiglu<true>},
          sink_decoding_check(),
          {"experts", routed_projection<136, 16>},
          {"experts, unaligned", routed_projection<41, 3>},
          {"experts, quantised", quantized_experts},
          {"experts, MXFP4", mxfp4_experts}};
}

}  // namespace prefopt::selftest
