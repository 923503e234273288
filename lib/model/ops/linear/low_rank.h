#pragma once

#include "model/ops/linear/linear.h"

// LoRA's arithmetic, for dense projections and for experts alike. A `Factors` type provides:
// - `update`: the LowRank;
// - `down` and `up(module)`: the factors, as matrices or as a stack of one matrix for each expert;
// - `multiply(out, x, matrix, accumulate, scale)`, like matmul_into();
// - `add_down_gradient(d_out, x)` and `add_up_gradient(module, d_out, x)`.
namespace prefopt::ops::low_rank {

/// A module's columns of a projection's output.
inline at::Tensor outputs_of(const at::Tensor& out, const LowRank& update, size_t module) {
  const LowRank::Up& up = update.ups[module];
  return out.narrow(-1, up.first_output, up.weight.value.size(0));
}

/// A module's columns of a bottleneck.
inline at::Tensor ranks_of(const at::Tensor& bottleneck, const LowRank& update, size_t module) {
  const int64_t rank = bottleneck.size(-1) / std::ssize(update.ups);
  return bottleneck.narrow(-1, static_cast<int64_t>(module) * rank, rank);
}

template <class Factors>
at::Tensor bottleneck_of(const Factors& factors, const at::Tensor& input) {
  at::Tensor bottleneck = input.new_empty({input.size(0), factors.down.size(-2)});
  factors.multiply(bottleneck, input, factors.down.mT(), false, factors.update.scale);
  return bottleneck;
}

/// Writes the update of `input` to `out`, or adds it. Returns the bottleneck.
template <class Factors>
at::Tensor forward(const Factors& factors, const at::Tensor& input, const at::Tensor& out, bool accumulate) {
  const LowRank& update = factors.update;
  at::Tensor bottleneck = bottleneck_of(factors, input);
  for (size_t module = 0; module < update.ups.size(); ++module)
    factors.multiply(outputs_of(out, update, module), ranks_of(bottleneck, update, module),
                     factors.up(module).mT(), accumulate, 1);
  return bottleneck;
}

/// Adds to the factors' gradients, and writes the gradient of `input` to `d_input`, or adds it. Recomputes
/// the bottleneck if `kept` is undefined.
template <class Factors>
void backward(const Factors& factors, const at::Tensor& d_out, const at::Tensor& input,
              const at::Tensor& kept, const at::Tensor& d_input, bool accumulate,
              const UnitTokens& units = {}) {
  const LowRank& update = factors.update;
  const at::Tensor d_out_by_unit = units.arrange(d_out);
  const at::Tensor bottleneck = units.arrange_masked(kept.defined() ? kept : bottleneck_of(factors, input));

  // 1. Backpropagate through each up factor, to the gradient of `input @ down^T`.
  const at::Tensor d_product = input.new_empty({input.size(0), factors.down.size(-2)});
  for (size_t module = 0; module < update.ups.size(); ++module) {
    factors.multiply(ranks_of(d_product, update, module), outputs_of(d_out, update, module),
                     factors.up(module), false, update.scale);
    factors.add_up_gradient(module, outputs_of(d_out_by_unit, update, module),
                            ranks_of(bottleneck, update, module));
  }

  // 2. Backpropagate through all the down factors at once.
  factors.add_down_gradient(units.arrange_masked(d_product), units.arrange(input));
  factors.multiply(d_input, d_product, factors.down, accumulate, 1);
}

}  // namespace prefopt::ops::low_rank
