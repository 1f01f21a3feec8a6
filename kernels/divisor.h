// A number that a GPU divides by with one multiplication. A plain division takes it a hundred
// cycles, and a block does a dozen in a row before it can ask for its first key.
#ifndef SIDEWARP_KERNELS_DIVISOR_H_
#define SIDEWARP_KERNELS_DIVISOR_H_
#include <bit>
#include <cstdint>

namespace sidewarp::kernels {

struct Divisor {
  // REQUIRES: value >= 1.
  static constexpr Divisor Of(int32_t value) {
    const int shift = std::bit_width(static_cast<uint32_t>(value - 1));
    const uint64_t excess = (uint64_t{1} << shift) - value;
    return {value, static_cast<uint32_t>((excess << 32) / value + 1), shift};
  }

  // dividend / value. REQUIRES: dividend >= 0.
  constexpr int32_t Into(int32_t dividend) const {
    const auto whole = static_cast<uint32_t>(dividend);
    const auto part = static_cast<uint32_t>(uint64_t{whole} * multiplier >> 32);
    return static_cast<int32_t>((whole + part) >> shift);
  }

  int32_t value;
  uint32_t multiplier;
  int32_t shift;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_DIVISOR_H_
