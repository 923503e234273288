#include "base/crypto/chacha.h"
#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    add_unit(float* sum, float* unit, int64_t size, const float* factor) {
  const float scale = *factor;
  for_lanes<float>(this_grid(), 0, size, aligned(sum, unit), [&](auto lanes) {
    if (scale > 0) {
      auto total = lanes.load(sum);
      auto term = lanes.load(unit);
      for (int i = 0; i < lanes.kSize; ++i) total[i] += scale * term[i];
      lanes.store(total, sum);
    }
    lanes.store({}, unit);
  });
}

constexpr int kWords = kBlockWords;

/// ChaCha20's state. The kernel fills in the block counter, words 12 and 13.
using State = Array<uint32_t, 16>;

/// A thread makes one block of the keystream, and so the noise of eight elements.
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    add_normals(float* values, int64_t size, State start, uint64_t first_block, double deviation) {
  const ThreadGroup team = this_grid();
  for (int64_t at = team.rank * kWords; at < size; at += team.size * kWords) {
    const uint64_t block = first_block + at / kWords;
    State state = start;
    state[12] = static_cast<uint32_t>(block);
    state[13] = static_cast<uint32_t>(block >> 32);
    State mixed = state;
    chacha::mix(mixed.at);
    const auto top_of = [&](int word) {
      const uint32_t low = mixed[2 * word] + state[2 * word];
      const uint32_t high = mixed[2 * word + 1] + state[2 * word + 1];
      return static_cast<double>((uint64_t{high} << 32 | low) >> kUniformShift);
    };

    const bool is_whole = at + kWords <= size && aligned(values);
    Floats<kWords> sums{};
    if (is_whole) sums = Lanes<kWords>{at}.load(values);
    PREFOPT_UNROLL
    for (int pair = 0; pair < kWords; pair += 2) {
      const double radius = deviation * sqrt(-2 * log((top_of(pair) + 1) * kUniformStep));
      double sine = 0;
      double cosine = 0;
      sincospi(2 * kUniformStep * top_of(pair + 1), &sine, &cosine);
      const auto add = [&](int lane, double noise) {
        if (is_whole) {
          sums[lane] = static_cast<float>(sums[lane] + noise);
        } else if (at + lane < size) {
          values[at + lane] = static_cast<float>(values[at + lane] + noise);
        }
      };
      add(pair, radius * cosine);
      add(pair + 1, radius * sine);
    }
    if (is_whole) Lanes<kWords>{at}.store(sums, values);
  }
}

}  // namespace

void add_and_zero(void* stream, float* sum, float* unit, int64_t size, const float* factor) {
  launch(add_unit, divide_up(size, kBlockElements), stream, sum, unit, size, factor);
}

void add_noise(void* stream, float* values, int64_t size, const uint32_t* key, uint64_t nonce,
               uint64_t first_block, double deviation) {
  using namespace chacha;
  State start{{kConstant0, kConstant1, kConstant2, kConstant3}};
  std::copy_n(key, 8, start.at + 4);
  start.at[14] = static_cast<uint32_t>(nonce);
  start.at[15] = static_cast<uint32_t>(nonce >> 32);
  launch(add_normals, divide_up(size, int64_t{kWords} * kThreads), stream, values, size, start, first_block,
         deviation);
}

}  // namespace prefopt::cuda
