#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>
#include <hwy/highway.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "model/ops/update/clipping.h"
#include "model/ops/update/noise.h"
#include "support/tensors.h"

namespace prefopt::test {
namespace {

using ops::Kernels;

/// Each instruction set that this processor has.
void for_each_target(const std::function<void()>& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("the keystream has ChaCha20's published blocks") {
  // RFC 8439: section 2.3.2, whose 96-bit nonce starts in our counter's upper half, and A.1's first two.
  Keystream counting{{}, 0x4A000000};
  std::iota(reinterpret_cast<uint8_t*>(counting.key.data()),
            reinterpret_cast<uint8_t*>(counting.key.data() + 8), 0);
  const auto [stream, block, expected] = GENERATE_COPY(table<Keystream, uint64_t, std::string>({
      {counting, 0x0900000000000001,
       "10f1e7e4d13b5915500fdd1fa32071c4c7d1f4c733c068030422aa9ac3d46c4e"
       "d2826446079faa0914c2d705d98b02a2b5129cd1de164eb9cbd083e8a2503c4e"},
      {Keystream{}, 0,
       "76b8e0ada0f13d90405d6ae55386bd28bdd219b8a08ded1aa836efcc8b770dc7"
       "da41597c5157488d7724e03fb8d84a376a43b8f41518a11cc387b669b2ee6586"},
      {Keystream{}, 1,
       "9f07e7be5551387a98ba977c732d080dcb0f29a048e3656912c6533e32ee7aed"
       "29b721769ce64e43d57133b074d839d531ed1f28510afb45ace10a1f4b794d6f"},
  }));
  const auto hex = [](const void* bytes) {
    return fmt::format("{:02x}", fmt::join(std::span(static_cast<const uint8_t*>(bytes), 64), ""));
  };
  std::array<uint64_t, kBlockWords> words{};
  stream.fill(block, words);
  CHECK(hex(words.data()) == expected);
  CHECK(hex(ops::plain_keystream(stream, block, 1, at::kCPU).to(at::kUInt32).data_ptr()) == expected);
  CHECK(Keystream::secret_key() != Keystream::secret_key());
}

TEST_CASE("the noise kernel equals its plain version") {
  const int64_t size = GENERATE(1, 9, 2049, 70'001);
  const Keystream stream{Keystream::key_from("a"), 7};
  const at::Tensor start = Draws()({size});
  const at::Tensor plain = start.to(at::kDouble);
  ops::add_noise(Kernels::plain, plain, stream, UINT32_MAX - 3, 2);
  for_each_target([&] {
    const at::Tensor values = start.clone();
    ops::add_noise(Kernels::cpu, values, stream, UINT32_MAX - 3, 2);
    CHECK(error_of(values, plain) < 1e-7);
  });
}

TEST_CASE("the noise is normal, out to its tails") {
  constexpr int64_t kCount = 4'000'000;
  const at::Tensor values = at::zeros({kCount});
  ops::add_noise(Kernels::cpu, values, {Keystream::key_from("b"), 1}, 0, 0.5);
  for (const double deviations : {-4.0, -3.0, -1.5, -0.3, 0.0, 0.7, 2.0, 3.5, 4.0}) {
    const double chance = std::erfc(-deviations / std::numbers::sqrt2) / 2;
    CHECK(std::abs(values.lt(0.5 * deviations).sum().item<double>() - chance * kCount) <
          4 * std::sqrt(kCount * chance * (1 - chance)));
  }
}

TEST_CASE("a unit is clipped as a whole, never past its bound, and left out if it is not finite") {
  const int64_t size = GENERATE(1, 17, 70'001);
  const Kernels kernels = GENERATE(Kernels::plain, Kernels::cpu);
  Draws draw;
  const at::Tensor start = draw({size}), gradient = draw({size});
  const auto norm = gradient.to(at::kDouble).norm().item<double>();
  for_each_target([&] {
    for (const double bound : {norm / 3, norm * 3}) {
      const at::Tensor sum = start.clone(), unit = gradient.clone(), alone = at::zeros({size});
      ops::clip_and_add(kernels, sum, unit, bound, 0.5);
      CHECK(error_of(sum, start.to(at::kDouble) +
                              gradient * (0.5 * std::min(1.0, bound / norm / ops::kNormMargin))) < 1e-6);
      CHECK(unit.eq(0).all().item<bool>());
      ops::clip_and_add(kernels, alone, gradient.clone(), bound, 1);
      CHECK(alone.to(at::kDouble).norm().item<double>() <= bound);
    }
    for (const float bad : {NAN, INFINITY}) {
      const at::Tensor sum = start.clone(), unit = gradient.clone();
      unit[size - 1] = bad;
      ops::clip_and_add(kernels, sum, unit, 1, 1);
      CHECK(sum.equal(start));
      CHECK(unit.eq(0).all().item<bool>());
    }
  });
}

}  // namespace
}  // namespace prefopt::test
