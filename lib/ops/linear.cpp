#include "ops/linear.h"

#include "ops/dispatch.h"
#include "ops/dropout.h"
#include "ops/matmul.h"

namespace prefopt::ops {
namespace {

at::Tensor product(Kernels kernels, const at::Tensor& a, const at::Tensor& b, double scale = 1) {
  at::Tensor out = a.new_empty({a.size(0), b.size(1)});
  matmul_into(kernels, out, a, b, false, scale);
  return out;
}

at::Tensor with_dropout(Kernels kernels, const at::Tensor& x, const LowRank& update,
                        const at::Tensor& dropout_keys) {
  return update.dropout && dropout_keys.defined() ? dropout(kernels, x, dropout_keys, *update.dropout) : x;
}

at::Tensor bottleneck_of(Kernels kernels, const at::Tensor& input, const LowRank& update) {
  return product(kernels, input, update.down.value.t(), update.scale);
}

/// The weight, decoded for one GEMM if it is quantised.
at::Tensor weight_for(Kernels kernels, const Projection& projection, const at::Tensor& x) {
  return projection.parts.empty() ? projection.weight.value : decode_weight(kernels, projection.parts, x);
}

/// A module's columns of a projection's output.
at::Tensor outputs_of(const at::Tensor& out, const LowRank::Up& up) {
  return out.narrow(-1, up.first_output, up.weight.value.size(0));
}

/// A module's columns of a bottleneck.
at::Tensor ranks_of(const at::Tensor& bottleneck, const LowRank& update, int64_t module) {
  const int64_t rank = update.ups.front().weight.value.size(1);
  return bottleneck.narrow(-1, module * rank, rank);
}

}  // namespace

at::Tensor linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                  const at::Tensor& dropout_keys, Bottlenecks* kept) {
  at::Tensor out = x.new_empty(
      {x.size(0), projection.parts.empty() ? projection.weight.value.size(0) : rows_in(projection.parts)});
  const bool biased = projection.bias.value.defined();
  // LoRA's thin GEMMs are memory-bound. So they come first and only write, where they cover the output, and
  // the large GEMM adds to their results. In bf16 that also rounds the sum once, so a small update is not
  // lost.
  int64_t adapted_outputs = 0;
  for (const LowRank& update : projection.updates) {
    for (const LowRank::Up& up : update.ups) adapted_outputs += up.weight.value.size(0);
  }
  const bool updates_write = !biased && adapted_outputs == out.size(1);
  if (biased) out.copy_(projection.bias.value);
  if (!biased && adapted_outputs > 0 && !updates_write) out.zero_();
  for (const LowRank& update : projection.updates) {
    const at::Tensor bottleneck =
        bottleneck_of(kernels, with_dropout(kernels, x, update, dropout_keys), update);
    for (int64_t module = 0; const LowRank::Up& up : update.ups)
      matmul_into(kernels, outputs_of(out, up), ranks_of(bottleneck, update, module++), up.weight.value.t(),
                  !updates_write);
    if (kept != nullptr) kept->push_back(bottleneck);
  }
  matmul_into(kernels, out, x, weight_for(kernels, projection, x).t(), biased || adapted_outputs > 0);
  return out;
}

at::Tensor linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                           const Projection& projection, const at::Tensor& dropout_keys,
                           const Bottlenecks& kept, const UnitTokens& units) {
  TORCH_CHECK(!units.is_per_sample() || !projection.weight.gradient.defined(),
              "only LoRA keeps several units apart");
  if (projection.weight.gradient.defined())
    matmul_into(kernels, projection.weight.gradient, d_out.t(), x, true);
  if (projection.bias.gradient.defined())
    projection.bias.gradient.add_(d_out.sum(0, false, wide_type(d_out)));
  if (projection.updates.empty()) return product(kernels, d_out, weight_for(kernels, projection, x));

  // As in the forward pass, the updates come first.
  at::Tensor d_x;
  const at::Tensor d_out_by_unit = units.arrange(d_out);
  for (size_t index = 0; index < projection.updates.size(); ++index) {
    const LowRank& update = projection.updates[index];
    const at::Tensor input = with_dropout(kernels, x, update, dropout_keys);
    const at::Tensor bottleneck =
        units.arrange_masked(kept.empty() ? bottleneck_of(kernels, input, update) : kept[index]);

    // Backward through each up factor, to the gradient of `input @ down^T`.
    const at::Tensor d_product = x.new_empty({x.size(0), update.down.value.size(0)});
    for (int64_t module = 0; const LowRank::Up& up : update.ups) {
      matmul_into(kernels, ranks_of(d_product, update, module), outputs_of(d_out, up), up.weight.value, false,
                  update.scale);
      units.add_gradient(kernels, up.weight, outputs_of(d_out_by_unit, up),
                         ranks_of(bottleneck, update, module));
      ++module;
    }

    // Backward through all the down factors at once.
    units.add_gradient(kernels, update.down, units.arrange_masked(d_product), units.arrange(input));
    const at::Tensor d_input =
        with_dropout(kernels, product(kernels, d_product, update.down.value), update, dropout_keys);
    d_x = d_x.defined() ? d_x.add_(d_input) : d_input;
  }
  matmul_into(kernels, d_x, d_out, weight_for(kernels, projection, x), true);
  return d_x;
}

}  // namespace prefopt::ops
