#include "model/ops/linear/dropout.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

at::Tensor scramble(at::Tensor x) {
  const auto fold = [&](int bits) {
    x = x.bitwise_and(int64_t{UINT32_MAX});
    return x.bitwise_xor(x.bitwise_right_shift(bits));
  };
  x = fold(16) * int64_t{DropoutMask::kFirst};
  x = fold(15) * int64_t{DropoutMask::kSecond};
  return fold(15);
}

at::Tensor plain_dropout(const at::Tensor& x, const at::Tensor& dropout_keys, DropoutMask mask) {
  const at::Tensor rows = scramble(dropout_keys + int64_t{mask.offset}).unsqueeze(1);
  const at::Tensor draws =
      scramble(rows + at::arange(x.size(1), dropout_keys.options()) * int64_t{DropoutMask::kStride});
  return (widen(x) * mask.scale).masked_fill_(draws < int64_t{mask.threshold}, 0).to(x.scalar_type());
}

at::Tensor cpu_dropout(const at::Tensor& x, const at::Tensor& dropout_keys, DropoutMask mask) {
  at::Tensor out = x.new_empty(x.sizes());
  const int64_t width = x.size(1);
  const cpu::WideRows inputs(x), outputs(out);
  const auto* keys = raw<int64_t>(dropout_keys);
  cpu::for_each(x.size(0), width, [&](int64_t row) {
    const cpu::WideRow output = outputs.blank(row);
    cpu::dropout(inputs.read(row).data(), width, keys[row], mask, output.data());
    output.store();
  });
  return out;
}

at::Tensor cuda_dropout(const at::Tensor& x, const at::Tensor& dropout_keys, DropoutMask mask) {
  at::Tensor out = x.new_empty(x.sizes());
  cuda::dropout(context_of(x), raw(x), raw<int64_t>(dropout_keys), x.size(0), x.size(1), mask, raw(out));
  return out;
}

}  // namespace

at::Tensor dropout(Kernels kernels, const at::Tensor& x, const at::Tensor& dropout_keys, DropoutMask mask) {
  const TimedOp timed("dropout");
  return choose(kernels, x, plain_dropout, cpu_dropout, cuda_dropout)(x, dropout_keys, mask);
}

}  // namespace prefopt::ops
