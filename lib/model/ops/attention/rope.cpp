#include "model/ops/attention/rope.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

void plain_rotate(const at::Tensor& qkv, int64_t heads, int64_t head_width, const Angles& angles,
                  float direction) {
  const int64_t half = angles.cos.size(1);
  const at::Tensor rotated =
      qkv.narrow(1, 0, heads * head_width).unflatten(1, {heads, head_width}).narrow(2, 0, 2 * half);
  const at::Tensor low = rotated.narrow(2, 0, half);
  const at::Tensor high = rotated.narrow(2, half, half);
  const at::Tensor cos = angles.cos.unsqueeze(1);
  const at::Tensor sin = angles.sin.unsqueeze(1) * direction;
  rotated.copy_(at::cat({low * cos - high * sin, high * cos + low * sin}, 2));
}

void cpu_rotate(const at::Tensor& qkv, int64_t heads, int64_t head_width, const Angles& angles,
                float direction) {
  const int64_t half = angles.cos.size(1);
  const cpu::WideRows rows(qkv.narrow(1, 0, heads * head_width));
  const cpu::Rows cos(angles.cos), sin(angles.sin);
  cpu::for_each(qkv.size(0), heads * 2 * half, [&](int64_t row) {
    const cpu::WideRow values = rows.read(row);
    cpu::rope(values.data(), heads, head_width, half, cos[row], sin[row], direction);
    values.store();
  });
}

void cuda_rotate(const at::Tensor& qkv, int64_t heads, int64_t head_width, const Angles& angles,
                 float direction) {
  cuda::rope(context_of(qkv), raw(qkv), qkv.size(0), qkv.size(1), heads, head_width, angles.cos.size(1),
             raw<float>(angles.cos), raw<float>(angles.sin), direction);
}

void rotate(Kernels kernels, const at::Tensor& qkv, int64_t heads, int64_t head_width, const Angles& angles,
            float direction) {
  const TimedOp timed("RoPE");
  choose(kernels, qkv, plain_rotate, cpu_rotate, cuda_rotate)(qkv, heads, head_width, angles, direction);
}

}  // namespace

Angles rope_angles(const at::Tensor& positions, const at::Tensor& frequencies, double scale) {
  const at::Tensor angles = positions.to(at::kFloat).outer(frequencies);
  return {angles.cos().mul_(scale), angles.sin().mul_(scale)};
}

void rope(Kernels kernels, const at::Tensor& qkv, int64_t heads, int64_t head_width, const Angles& angles) {
  rotate(kernels, qkv, heads, head_width, angles, 1);
}

void rope_backward(Kernels kernels, const at::Tensor& d_qkv, int64_t heads, int64_t head_width,
                   const Angles& angles) {
  rotate(kernels, d_qkv, heads, head_width, angles, -1);
}

}  // namespace prefopt::ops
