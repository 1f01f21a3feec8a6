// The arithmetic of an update that every backend shares. It serves host and device alike.
#ifndef SIDEWARP_KERNELS_UPDATE_MATH_H_
#define SIDEWARP_KERNELS_UPDATE_MATH_H_

#include <bit>
#include <cstdint>

#include "sidewarp/dtype.h"

namespace sidewarp::kernels {

// A row's terms are added up in chunks of at most this many, and then the chunks are.
inline constexpr int kChunkTerms = 256;

// Adagrad's factor of the gradient. `root` is that of the new moment. If it and epsilon are both 0,
// so is the gradient.
constexpr float AdagradRate(float learning_rate, float root, float epsilon) {
  return root + epsilon == 0 ? 0 : learning_rate / (root + epsilon);
}

constexpr uint32_t RowNoise(uint64_t seed, uint32_t row) {
  uint64_t bits = seed * 0xD1342543DE82EF95 + (uint64_t{row} + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;  // SplitMix64's finaliser.
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return static_cast<uint32_t>(bits >> 32);
}

// 16 random bits for each of the columns 2 * pair and 2 * pair + 1.
constexpr uint32_t PairNoise(uint32_t row_noise, uint32_t pair) {
  const uint64_t product = uint64_t{row_noise ^ (pair * 0x9E3779B9)} * 0xD2511F53;
  return static_cast<uint32_t>(product) ^ static_cast<uint32_t>(product >> 32);
}

// One of the two values of a 16-bit `dtype` around `value`, each the likelier the nearer it is.
// `second` tells which of its pair the value is.
constexpr float RoundAtRandom(float value, DType dtype, uint32_t pair_noise, bool second) {
  // Scaled so, a float has its subnormals where a float16 does.
  const bool half = dtype == DType::kFloat16;
  const int dropped_bits = half ? 13 : 16;
  const uint32_t dropped = (1U << dropped_bits) - 1;
  const uint32_t noise = second ? pair_noise >> (32 - dropped_bits) : pair_noise & dropped;
  const auto bits = std::bit_cast<uint32_t>(half ? value * 0x1p-112F : value);
  const auto rounded = std::bit_cast<float>((bits + noise) & ~dropped);
  if (value != value) return value;  // The noise could carry a NaN into the sign.
  return half ? rounded * 0x1p112F : rounded;
}

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_UPDATE_MATH_H_
