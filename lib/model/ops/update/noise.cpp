#include "model/ops/update/noise.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <numbers>

#include "base/arithmetic.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

constexpr int64_t kLow32 = UINT32_MAX;

/// A 32-bit word of many blocks at once, with the operators that the rounds use.
struct Words {
  Words operator+(const Words& other) const { return {values.add(other.values).bitwise_and_(kLow32)}; }
  Words operator^(const Words& other) const { return {values.bitwise_xor(other.values)}; }
  Words operator|(const Words& other) const { return {values.bitwise_or(other.values)}; }
  Words operator<<(int bits) const { return {values.bitwise_left_shift(bits).bitwise_and_(kLow32)}; }
  Words operator>>(int bits) const { return {values.bitwise_right_shift(bits)}; }

  at::Tensor values;
};

void plain_noise(const at::Tensor& values, const Keystream& stream, uint64_t first_block, double deviation) {
  constexpr int64_t kPiece = 1 << 18;
  for (const at::Tensor& piece : values.split(kPiece)) {
    const int64_t blocks = divide_up(piece.numel(), kBlockWords);
    const at::Tensor halves = plain_keystream(stream, first_block, blocks, values.device()).view({-1, 2, 2});
    const at::Tensor tops = halves.select(2, 1)
                                .bitwise_left_shift(32 - kUniformShift)
                                .bitwise_or(halves.select(2, 0).bitwise_right_shift(kUniformShift))
                                .to(at::kDouble);
    const at::Tensor radius = tops.select(1, 0).add(1).mul(kUniformStep).log().mul(-2).sqrt();
    const at::Tensor angle = tops.select(1, 1).mul(2 * std::numbers::pi * kUniformStep);
    const at::Tensor normals = at::stack({radius.mul(angle.cos()), radius.mul(angle.sin())}, 1).view(-1);
    piece.copy_(piece.to(at::kDouble).add(normals.narrow(0, 0, piece.numel()), deviation));
    first_block += blocks;
  }
}

void cpu_noise(const at::Tensor& values, const Keystream& stream, uint64_t first_block, double deviation) {
  auto* const data = raw<float>(values);
  cpu::for_blocks(values.numel(), [&](int64_t begin, int64_t size) {
    std::array<uint64_t, cpu::kNoiseWords> words{};
    for (int64_t at = begin; at < begin + size; at += cpu::kNoiseWords) {
      stream.fill(first_block + at / kBlockWords, words);
      cpu::add_normals(data + at, std::min(cpu::kNoiseWords, begin + size - at), words.data(), deviation);
    }
  });
}

void cuda_noise(const at::Tensor& values, const Keystream& stream, uint64_t first_block, double deviation) {
  cuda::add_noise(gpu::current_stream(), raw<float>(values), values.numel(), stream.key.data(), stream.nonce,
                  first_block, deviation);
}

}  // namespace

at::Tensor plain_keystream(const Keystream& stream, uint64_t first_block, int64_t blocks, at::Device device) {
  const at::Tensor counters =
      at::arange(blocks, at::TensorOptions(device).dtype(at::kLong)).add(static_cast<int64_t>(first_block));
  const auto same = [&](uint64_t word) {
    return Words{counters.new_full({blocks}, static_cast<int64_t>(word & kLow32))};
  };
  std::vector<Words> state;
  for (const uint32_t word : {chacha::kConstant0, chacha::kConstant1, chacha::kConstant2, chacha::kConstant3})
    state.push_back(same(word));
  for (const uint32_t word : stream.key) state.push_back(same(word));
  state.insert(state.end(), {{counters.bitwise_and(kLow32)},
                             {counters.bitwise_right_shift(32).bitwise_and(kLow32)},
                             same(stream.nonce),
                             same(stream.nonce >> 32)});
  std::vector<Words> mixed = state;
  chacha::mix(mixed.data());
  std::vector<at::Tensor> columns;
  for (size_t word = 0; word < state.size(); ++word) columns.push_back((mixed[word] + state[word]).values);
  return at::stack(columns, 1);
}

void add_noise(Kernels kernels, const at::Tensor& values, const Keystream& stream, uint64_t first_block,
               double deviation) {
  const TimedOp timed("noise");
  choose(kernels, values, plain_noise, cpu_noise, cuda_noise)(values, stream, first_block, deviation);
}

}  // namespace prefopt::ops
