#include "model/layers/short_convolution.h"

#include <ATen/ops/mul.h>

#include "model/ops/recurrent/convolution.h"

namespace prefopt {

struct ShortConvolution::Saved {
  at::Tensor projected;  ///< B, C and x; the convolution is cheap, so it is recomputed
  ops::Bottlenecks in_bottlenecks;
  ops::Bottlenecks out_bottlenecks;
};

ShortConvolution::ShortConvolution(Block& block, int64_t hidden, int64_t taps)
    : hidden_(hidden),
      taps_(taps),
      in_(block.add_projection({{{"conv.in_proj", 3 * hidden}}, hidden})),
      convolution_(block.add_tensor("conv.conv.weight", {hidden, 1, taps}, Parameter::Kind::matrix)),
      out_(block.add_projection({{{"conv.out_proj", hidden}}, hidden})) {}

at::Tensor ShortConvolution::convolve(const at::Tensor& gated, const BlockContext& block) const {
  return ops::convolution(block.stream.kernels, gated, block[convolution_].value, block.tree().previous,
                          ops::Activation::none);
}

at::Tensor ShortConvolution::forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                                     Output output) const {
  Saved& kept = saved.emplace<Saved>(Saved());
  kept.projected = block.linear(in_, x, &kept.in_bottlenecks);
  if (output == Output::unused) return {};
  const auto parts = kept.projected.chunk(3, 1);
  return block.linear(out_, convolve(parts[0].mul(parts[2]), block).mul_(parts[1]), &kept.out_bottlenecks);
}

at::Tensor ShortConvolution::backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                      const BlockContext& block) const {
  const auto& kept = std::any_cast<const Saved&>(saved);
  const auto parts = kept.projected.chunk(3, 1);
  const at::Tensor &b = parts[0], &gated_x = parts[2];
  at::Tensor c = parts[1];
  const at::Tensor gated = b.mul(gated_x), mixed = convolve(gated, block);

  // 1. The output projection and the gate C. Each of the three gradients overwrites its saved columns.
  const at::Tensor d_product = block.linear_backward(out_, d_out, mixed.mul(c), kept.out_bottlenecks);
  const at::Tensor d_mixed = d_product.mul(c);
  at::mul_out(c, d_product, mixed);

  // 2. The convolution and the gate B. A token before a fork sums the gradients of its branches.
  const at::Tensor& d_gated = mixed;
  ops::convolution_backward(block.stream.kernels, d_mixed, gated, block[convolution_], block.tree(), d_gated,
                            ops::Activation::none);
  const at::Tensor d_b = d_gated.mul(gated_x);
  gated_x.copy_(d_gated.mul_(b));
  b.copy_(d_b);

  // 3. The input projection, to [tokens, hidden].
  return block.linear_backward(in_, kept.projected, x, kept.in_bottlenecks);
}

at::Tensor ShortConvolution::decode(const at::Tensor& x, const BlockContext& block,
                                    const DecodingPass& pass) const {
  at::Tensor& recent = pass.cache.layers[this].recent_inputs;
  if (!recent.defined()) recent = pass.cache.new_states({taps_ - 1, hidden_}, x.options());
  const auto parts = block.linear(in_, x).chunk(3, 1);
  return block.linear(out_, pass.recurrence
                                ->convolution(parts[0].mul(parts[2]), block[convolution_].value, recent,
                                              ops::Activation::none)
                                .mul_(parts[1]));
}

ScratchBytes ShortConvolution::scratch_bytes(const Execution& execution) const {
  const int64_t wide_copies = execution.takes_cuda_kernels() ? 1
                              : !execution.fused             ? 4
                              : execution.widens()           ? 3
                                                             : 0;
  return {hidden_ * (5 * execution.element_bytes() + wide_copies * Execution::kFloatBytes)};
}

}  // namespace prefopt
