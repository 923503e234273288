#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define PREFOPT_ON_DEVICE __device__ __forceinline__
#else
#define PREFOPT_ON_DEVICE inline
#endif

namespace prefopt {

/// The number of 64-bit words in a block of the keystream.
inline constexpr int64_t kBlockWords = 8;
/// A uniform number is a word's top 53 bits, as many as a double holds.
inline constexpr int kUniformShift = 11;
inline constexpr double kUniformStep = 0x1p-53;

}  // namespace prefopt

/// ChaCha20's rounds (RFC 8439), for where libsodium cannot run: in GPU kernels and on whole tensors.
namespace prefopt::chacha {

// The words of the ASCII text "expand 32-byte k".
inline constexpr uint32_t kConstant0 = 0x61707865;
inline constexpr uint32_t kConstant1 = 0x3320646E;
inline constexpr uint32_t kConstant2 = 0x79622D32;
inline constexpr uint32_t kConstant3 = 0x6B206574;

template <class Word>
PREFOPT_ON_DEVICE void add_xor_rotate(Word& sum, const Word& term, Word& rotated, int bits) {
  sum = sum + term;
  rotated = rotated ^ sum;
  rotated = (rotated << bits) | (rotated >> (32 - bits));
}

template <class Word>
PREFOPT_ON_DEVICE void quarter_round(Word& a, Word& b, Word& c, Word& d) {
  add_xor_rotate(a, b, d, 16);
  add_xor_rotate(c, d, b, 12);
  add_xor_rotate(a, b, d, 8);
  add_xor_rotate(c, d, b, 7);
}

/// Runs the 20 rounds on sixteen words, in place. The caller adds the input words to get the block.
template <class Word>
PREFOPT_ON_DEVICE void mix(Word* x) {
  for (int round = 0; round < 20; round += 2) {
    quarter_round(x[0], x[4], x[8], x[12]);
    quarter_round(x[1], x[5], x[9], x[13]);
    quarter_round(x[2], x[6], x[10], x[14]);
    quarter_round(x[3], x[7], x[11], x[15]);
    quarter_round(x[0], x[5], x[10], x[15]);
    quarter_round(x[1], x[6], x[11], x[12]);
    quarter_round(x[2], x[7], x[8], x[13]);
    quarter_round(x[3], x[4], x[9], x[14]);
  }
}

}  // namespace prefopt::chacha
