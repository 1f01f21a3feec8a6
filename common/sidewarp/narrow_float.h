// Scalar conversions between float and the narrow float types, on the host.
#ifndef SIDEWARP_NARROW_FLOAT_H_
#define SIDEWARP_NARROW_FLOAT_H_

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "sidewarp/dtype.h"

namespace sidewarp {

// How a float becomes a bfloat16. The values are those of sidewarp.v1.RoundMode.
enum class RoundMode : uint8_t { kNearestEven = 0, kNearestAway = 1, kTowardZero = 2 };

inline float BFloat16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t FloatToBFloat16(float value, RoundMode mode = RoundMode::kNearestEven) {
  if (std::isnan(value)) return 0x7FFF;  // Rounding could carry a NaN into infinity.
  auto bits = std::bit_cast<uint32_t>(value);
  if (mode == RoundMode::kNearestEven) bits += 0x7FFF + ((bits >> 16) & 1);
  if (mode == RoundMode::kNearestAway) bits += 0x8000;
  return static_cast<uint16_t>(bits >> 16);
}

inline float Float16ToFloat(uint16_t bits) { return std::bit_cast<_Float16>(bits); }

inline uint16_t FloatToFloat16(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

inline float Float8E4M3ToFloat(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  // Moved into a float16's fields, subnormals included, the value is 2^8 too small.
  return 256 * Float16ToFloat(static_cast<uint16_t>(((bits & 0x80) << 8) | ((bits & 0x7F) << 7)));
}

// Whole arrays, for set-up and checking rather than hot paths. `dtype` is float32, float16 or
// bfloat16; DecodeFloats also reads float8.
std::vector<std::byte> EncodeFloats(std::span<const float> values, DType dtype);
std::vector<float> DecodeFloats(std::span<const std::byte> bytes, DType dtype);

}  // namespace sidewarp

#endif  // SIDEWARP_NARROW_FLOAT_H_
