#include "model/ops/linear/linear.h"

#include "model/ops/dispatch.h"
#include "model/ops/linear/dropout.h"
#include "model/ops/linear/low_rank.h"
#include "model/ops/linear/matmul.h"

namespace prefopt::ops {
namespace {

at::Tensor with_dropout(Kernels kernels, const at::Tensor& x, const LowRank& update,
                        const at::Tensor& dropout_keys) {
  return update.dropout && dropout_keys.defined() ? dropout(kernels, x, dropout_keys, *update.dropout) : x;
}

/// The weight, decoded for one GEMM if it is quantised.
at::Tensor weight_for(Kernels kernels, const Projection& projection, const at::Tensor& x) {
  return projection.parts.empty() ? projection.weight.value : decode_weight(kernels, projection.parts, x);
}

/// The factors of a dense projection, as low_rank.h takes them.
struct DenseFactors {
  Kernels kernels;
  const LowRank& update;
  const UnitTokens& units;
  at::Tensor down = update.down.value;

  [[nodiscard]] const at::Tensor& up(size_t module) const { return update.ups[module].weight.value; }
  void multiply(const at::Tensor& out, const at::Tensor& x, const at::Tensor& matrix, bool accumulate,
                double scale) const {
    matmul_into(kernels, out, x, matrix, accumulate, scale);
  }
  void add_down_gradient(const at::Tensor& d_out, const at::Tensor& x) const {
    units.add_gradient(kernels, update.down, d_out, x);
  }
  void add_up_gradient(size_t module, const at::Tensor& d_out, const at::Tensor& x) const {
    units.add_gradient(kernels, update.ups[module].weight, d_out, x);
  }
};

}  // namespace

at::Tensor linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                  const at::Tensor& dropout_keys, Bottlenecks* kept) {
  at::Tensor out = x.new_empty(
      {x.size(0), projection.parts.empty() ? projection.weight.value.size(0) : rows_in(projection.parts)});
  const bool biased = projection.bias.value.defined();
  // LoRA's thin GEMMs are memory-bound, so they run first, and only write if they cover the output. The large
  // GEMM adds to their results. In bf16 that rounds the sum once, so a small update is not lost.
  int64_t adapted_outputs = 0;
  for (const LowRank& update : projection.updates) {
    for (const LowRank::Up& up : update.ups) adapted_outputs += up.weight.value.size(0);
  }
  const bool updates_write = !biased && adapted_outputs == out.size(1);
  if (biased) out.copy_(projection.bias.value);
  if (!biased && adapted_outputs > 0 && !updates_write) out.zero_();
  for (const LowRank& update : projection.updates) {
    const at::Tensor bottleneck =
        low_rank::forward(DenseFactors{kernels, update, {}}, with_dropout(kernels, x, update, dropout_keys),
                          out, !updates_write);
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

  // As in the forward pass, the updates come first.
  at::Tensor d_x = x.new_empty(x.sizes());
  for (size_t index = 0; const LowRank& update : projection.updates) {
    const at::Tensor d_input = index == 0 ? d_x : x.new_empty(x.sizes());
    low_rank::backward(DenseFactors{kernels, update, units}, d_out,
                       with_dropout(kernels, x, update, dropout_keys),
                       kept.empty() ? at::Tensor() : kept[index], d_input, false, units);
    const at::Tensor d_own = with_dropout(kernels, d_input, update, dropout_keys);
    d_x = index++ == 0 ? d_own : d_x.add_(d_own);
  }
  matmul_into(kernels, d_x, d_out, weight_for(kernels, projection, x), !projection.updates.empty());
  return d_x;
}

}  // namespace prefopt::ops
