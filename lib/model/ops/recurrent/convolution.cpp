#include "model/ops/recurrent/convolution.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/silu.h>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

static_assert(cpu::kMostTaps == cuda::kMostTaps);

struct Filter {
  at::Tensor taps;  ///< [taps, channels] in float32 at least, with the tap that reads the token itself first
  bool has_silu;
};

Filter filter_of(const at::Tensor& weight, Activation activation) {
  const at::Tensor taps = weight.squeeze(1).t().flip(0);
  return {taps.new_empty(taps.sizes(), wide_type(taps)).copy_(taps), activation == Activation::silu};
}

at::Tensor rows_before(const at::Tensor& rows, const at::Tensor& previous) {
  return with_zero_row(rows).index_select(0, previous);
}

at::Tensor plain_sums(const at::Tensor& x, const at::Tensor& taps, const at::Tensor& previous) {
  at::Tensor read = widen(x);
  at::Tensor sums = read * taps[0];
  for (int64_t tap = 1; tap < taps.size(0); ++tap)
    sums.addcmul_(read = rows_before(read, previous), taps[tap]);
  return sums;
}

at::Tensor plain_convolution(const at::Tensor& x, const Filter& filter, const at::Tensor& previous) {
  const at::Tensor sums = plain_sums(x, filter.taps, previous);
  return (filter.has_silu ? at::silu(sums) : sums).to(x.scalar_type());
}

/// Returns the gradient of `taps`.
at::Tensor plain_convolution_backward(const at::Tensor& d_out, const at::Tensor& x, const Filter& filter,
                                      const TokenTree& tree, const at::Tensor& d_x) {
  const int64_t tokens = x.size(0);
  at::Tensor d_read = widen(d_out);
  if (filter.has_silu) {
    const at::Tensor sums = plain_sums(x, filter.taps, tree.previous), sigmoid = sums.sigmoid();
    d_read = sums.mul_(1 - sigmoid).add_(1).mul_(sigmoid).mul_(d_out);
  }
  const at::Tensor sum = d_read.new_zeros(x.sizes());
  at::Tensor d_taps = filter.taps.new_empty(filter.taps.sizes());
  for (int64_t tap = 0; tap < filter.taps.size(0); ++tap) {
    sum.addcmul_(d_read, filter.taps[tap]);
    d_taps[tap].copy_((d_read * x).sum(0));
    d_read =
        d_read.new_zeros({tokens + 1, x.size(1)}).index_add_(0, tree.previous, d_read).narrow(0, 0, tokens);
  }
  d_x.copy_(sum);
  return d_taps;
}

/// Calls `body` in parallel for slabs of channels. Each runs through all tokens, so no two add to one value.
template <class Body>
void for_slabs(const at::Tensor& x, const Filter& filter, const at::Tensor& previous, const Body& body) {
  const int64_t channels = x.size(1);
  // Long rows suit the prefetcher, so there are no more slabs than threads. Each is whole cache lines.
  const int64_t width = round_up(divide_up(channels, at::get_num_threads()), 16);
  cpu::for_each(divide_up(channels, width), x.size(0) * width, [&](int64_t slab) {
    const int64_t first = slab * width;
    body(first, cpu::ConvolutionSlab{raw_rows<float>(x) + first, x.stride(0), raw<float>(filter.taps) + first,
                                     channels, filter.taps.size(0), std::min(width, channels - first),
                                     raw<int64_t>(previous), x.size(0), filter.has_silu});
  });
}

at::Tensor cpu_convolution(const at::Tensor& x, const Filter& filter, const at::Tensor& previous) {
  const at::Tensor out = filter.taps.new_empty(x.sizes());
  for_slabs(widen(x), filter, previous, [&](int64_t first, const cpu::ConvolutionSlab& slab) {
    cpu::convolve(slab, raw<float>(out) + first);
  });
  return out.to(x.scalar_type());
}

at::Tensor cpu_convolution_backward(const at::Tensor& d_out, const at::Tensor& x, const Filter& filter,
                                    const TokenTree& tree, const at::Tensor& d_x) {
  const at::Tensor input = widen(x), upstream = widen(d_out);
  const at::Tensor d_input = input.is_same(x) ? d_x : input.new_empty(x.sizes());
  TORCH_CHECK(d_input.stride(0) == input.stride(0), "a gradient must be laid out as its value is");
  at::Tensor d_taps = filter.taps.new_zeros(filter.taps.sizes());
  for_slabs(input, filter, tree.previous, [&](int64_t first, const cpu::ConvolutionSlab& slab) {
    cpu::convolve_backward(slab, raw<float>(upstream) + first, raw_rows<float>(d_input) + first,
                           raw<float>(d_taps) + first);
  });
  d_x.copy_(d_input);
  return d_taps;
}

cuda::Convolution describe_convolution(const at::Tensor& x, const Filter& filter,
                                       const at::Tensor& previous) {
  return {x.size(0),
          x.size(1),
          x.stride(0),
          filter.taps.size(0),
          filter.has_silu,
          raw<float>(filter.taps),
          raw<int64_t>(previous),
          nullptr,
          nullptr};
}

at::Tensor cuda_convolution(const at::Tensor& x, const Filter& filter, const at::Tensor& previous) {
  at::Tensor out = x.new_empty(x.sizes());
  cuda::convolution(context_of(x), describe_convolution(x, filter, previous), raw_rows(x), raw(out));
  return out;
}

void cuda_convolution_backward(const at::Tensor& d_out, const at::Tensor& x, const Filter& filter,
                               const TokenTree& tree, const at::Tensor& d_x,
                               const at::Tensor& d_weight_partials) {
  TORCH_CHECK(d_x.stride(0) == x.stride(0), "a gradient must be laid out as its value is");
  const at::Tensor d_sums = filter.taps.new_empty(x.sizes());
  cuda::Convolution shape = describe_convolution(x, filter, tree.previous);
  shape.children = raw<int64_t>(tree.children);
  shape.first_children = raw<int64_t>(tree.first_children);
  cuda::convolution_backward(context_of(x), shape, raw(d_out), raw_rows(x), raw<float>(d_sums), raw_rows(d_x),
                             raw<float>(d_weight_partials));
}

}  // namespace

at::Tensor convolution(Kernels kernels, const at::Tensor& x, const at::Tensor& weight,
                       const at::Tensor& previous, Activation activation) {
  const TimedOp timed("convolution");
  return choose(kernels, x, plain_convolution, cpu_convolution, cuda_convolution)(
      x, filter_of(weight, activation), previous);
}

void convolution_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x, const Weight& weight,
                          const TokenTree& tree, const at::Tensor& d_x, Activation activation) {
  const TimedOp timed("convolution");
  const Filter filter = filter_of(weight.value, activation);
  at::Tensor d_taps;
  if (kernels == Kernels::cuda) {
    if (weight.gradient.defined())
      d_taps = filter.taps.new_empty(
          {divide_up(x.size(0), cuda::kConvolutionRows), filter.taps.size(0), x.size(1)});
    cuda_convolution_backward(d_out, x, filter, tree, d_x, d_taps);
    if (d_taps.defined()) d_taps = d_taps.sum(0);
  } else {
    d_taps = choose(kernels, x, plain_convolution_backward, cpu_convolution_backward,
                    plain_convolution_backward)(d_out, x, filter, tree, d_x);
  }
  if (weight.gradient.defined()) weight.gradient.squeeze(1).add_(d_taps.flip(0).t());
}

}  // namespace prefopt::ops
