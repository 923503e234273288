#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "base/json/json.h"
#include "model/ops/update/adamw.h"
#include "support/tensors.h"

namespace prefopt::test {

/// The values of the 256 codes, as bitsandbytes makes them.
inline at::Tensor bitsandbytes_map(const char* name) {
  return at::tensor(read_json_object("tests/fixtures/dynamic-maps.json").at(name).get<std::vector<double>>());
}

/// Checks steps of 8-bit AdamW against the formula in float64, on gradients that span ten decades within a
/// block.
inline void check_adamw_8bit(ops::Kernels kernels, at::ScalarType type) {
  constexpr int64_t kBlocks = 19, kSize = 256 * kBlocks;
  Draws draws;
  const auto codes = [] { return at::zeros({kSize}, at::kByte); };
  const ops::AdamWState state{draws({kSize}),
                              at::zeros({kSize}),
                              codes(),
                              codes(),
                              type == at::kFloat ? at::Tensor() : at::full({kSize}, NAN, type),
                              at::zeros({kBlocks}),
                              at::zeros({kBlocks})};
  const at::Tensor signed_map = bitsandbytes_map("signed"), unsigned_map = bitsandbytes_map("unsigned");
  const auto decoded = [](const at::Tensor& map, const at::Tensor& stored, const at::Tensor& absmax) {
    return map.index_select(0, stored.to(at::kLong)).view({-1, 256}) * absmax.unsqueeze(1);
  };
  const auto check_rounding = [](const at::Tensor& map, const at::Tensor& stored, const at::Tensor& absmax,
                                 const at::Tensor& exact) {
    const at::Tensor largest = exact.abs().amax(1);
    CHECK(((absmax - largest).abs() <= 1e-5 * largest).all().item<bool>());
    const at::Tensor scaled = (exact / largest.clamp_min(1e-300).unsqueeze(1)).view(-1);
    const at::Tensor nearest = (scaled.unsqueeze(1) - map).abs().amin(1);
    return (map.index_select(0, stored.to(at::kLong)) - scaled).abs() <= nearest + 1e-4 * scaled.abs() + 1e-9;
  };
  for (int step = 0; step < 4; ++step) {
    CAPTURE(step);
    const at::Tensor magnitudes = at::arange(kSize).remainder(251).mul(-10 * std::log(10.0) / 251).exp();
    state.gradient.copy_(draws({kSize}) * magnitudes).narrow(0, 256, 256).zero_();
    const at::Tensor gradient = state.gradient.to(at::kDouble).view({-1, 256}) * 0.5;
    const at::Tensor first = 0.9 * decoded(signed_map, state.first, state.first_absmax) + 0.1 * gradient;
    const at::Tensor second =
        0.99 * decoded(unsigned_map, state.second, state.second_absmax) + 0.01 * gradient * gradient;
    const at::Tensor weight =
        state.weight.to(at::kDouble) * 0.97 - 0.2 * (first / (second.sqrt() / 0.3 + 1e-8)).view(-1);

    ops::adamw(kernels, state, {0.5, 0.97, 0.9, 0.99, 0.2, 0.3, 1e-8});
    CHECK(error_of(state.weight, weight) < 2e-6);
    CHECK(state.gradient.eq(0).all().item<bool>());
    if (state.copy.defined()) CHECK(state.copy.equal(state.weight.to(type)));
    CHECK(check_rounding(signed_map, state.first, state.first_absmax, first).all().item<bool>());
    // Only a second moment of 0 gets the code of 0.
    const at::Tensor is_zero = second.view(-1).eq(0);
    CHECK(state.second.eq(0).equal(is_zero));
    const at::Tensor is_nearest =
        check_rounding(unsigned_map.slice(0, 1), state.second.clamp_min(1) - 1, state.second_absmax, second);
    CHECK(is_nearest.logical_or(is_zero).all().item<bool>());
  }
}

}  // namespace prefopt::test
