#include "sidewarp/narrow_float.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "gtest/gtest.h"

namespace sidewarp {
namespace {

constexpr RoundMode kModes[] = {RoundMode::kNearestEven, RoundMode::kNearestAway,
                                RoundMode::kTowardZero};

// A finite number from its fields, as the formats define it.
float ValueOf(uint32_t bits, int exponent_bits, int fraction_bits) {
  const int fraction = static_cast<int>(bits & ((1 << fraction_bits) - 1));
  const int exponent = static_cast<int>((bits >> fraction_bits) & ((1 << exponent_bits) - 1));
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  const float magnitude =
      std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits);
  return (bits >> (exponent_bits + fraction_bits)) != 0 ? -magnitude : magnitude;
}

TEST(NarrowFloatTest, EveryFiniteBFloat16SurvivesARoundTripInEveryMode) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    if ((bits & 0x7F80) == 0x7F80) continue;
    ASSERT_EQ(BFloat16ToFloat(bits), ValueOf(bits, 8, 7)) << bits;
    for (const RoundMode mode : kModes)
      ASSERT_EQ(FloatToBFloat16(BFloat16ToFloat(bits), mode), bits);
  }
}

TEST(NarrowFloatTest, BFloat16RoundsByItsMode) {
  const struct {
    uint32_t from;
    uint16_t even, away, toward_zero;
  } cases[] = {
      {0x3F807FFF, 0x3F80, 0x3F80, 0x3F80},  // Just under a tie.
      {0x3F808000, 0x3F80, 0x3F81, 0x3F80},  // A tie above an even number.
      {0x3F818000, 0x3F82, 0x3F82, 0x3F81},  // A tie above an odd one.
      {0x3F808001, 0x3F81, 0x3F81, 0x3F80},  // Just over a tie.
      {0xBF808000, 0xBF80, 0xBF81, 0xBF80},  // A negative tie.
      {0x7F7FFFFF, 0x7F80, 0x7F80, 0x7F7F},  // The largest float.
      {0xFF800000, 0xFF80, 0xFF80, 0xFF80},  // -inf.
  };
  for (const auto& [from, even, away, toward_zero] : cases) {
    const auto value = std::bit_cast<float>(from);
    EXPECT_EQ(FloatToBFloat16(value), even) << value;
    EXPECT_EQ(FloatToBFloat16(value, RoundMode::kNearestAway), away) << value;
    EXPECT_EQ(FloatToBFloat16(value, RoundMode::kTowardZero), toward_zero) << value;
  }
}

TEST(NarrowFloatTest, ANanStaysANanWhateverItsPayload) {
  for (const uint32_t bits : {0x7F800001u, 0x7FC00000u, 0x7FFFFFFFu, 0xFFFFFFFFu}) {
    const auto nan = std::bit_cast<float>(bits);
    EXPECT_TRUE(std::isnan(Float16ToFloat(FloatToFloat16(nan)))) << bits;
    for (const RoundMode mode : kModes) {
      EXPECT_TRUE(std::isnan(BFloat16ToFloat(FloatToBFloat16(nan, mode)))) << bits;
    }
  }
}

TEST(NarrowFloatTest, EveryFiniteFloat16SurvivesARoundTrip) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    if ((bits & 0x7C00) == 0x7C00) continue;
    ASSERT_EQ(Float16ToFloat(bits), ValueOf(bits, 5, 10)) << bits;
    ASSERT_EQ(FloatToFloat16(Float16ToFloat(bits)), bits);
  }
}

TEST(NarrowFloatTest, Float16RoundsTiesToEvenAndOverflowsToInfinity) {
  EXPECT_EQ(Float16ToFloat(FloatToFloat16(2049)), 2048);
  EXPECT_EQ(Float16ToFloat(FloatToFloat16(2051)), 2052);
  EXPECT_EQ(Float16ToFloat(FloatToFloat16(65519)), 65504);
  EXPECT_EQ(Float16ToFloat(FloatToFloat16(65520)), INFINITY);
}

TEST(NarrowFloatTest, Float8HasTwoNansAndNoInfinity) {
  for (uint32_t bits = 0; bits <= 0xFF; ++bits) {
    if ((bits & 0x7F) == 0x7F) {
      EXPECT_TRUE(std::isnan(Float8E4M3ToFloat(bits))) << bits;
    } else {
      EXPECT_EQ(Float8E4M3ToFloat(bits), ValueOf(bits, 4, 3)) << bits;
    }
  }
}

TEST(NarrowFloatTest, ArraysSurviveARoundTrip) {
  const std::vector<float> values = {0, -1.5, 448, 0x1p-9f, -INFINITY};
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    const std::vector<std::byte> bytes = EncodeFloats(values, dtype);
    EXPECT_EQ(bytes.size(), values.size() * SizeOf(dtype)) << NameOf(dtype);
    EXPECT_EQ(DecodeFloats(bytes, dtype), values) << NameOf(dtype);
  }
}

TEST(NarrowFloatTest, DecodesFloat8Arrays) {
  const std::byte bytes[] = {std::byte{0x7E}, std::byte{0xB8}, std::byte{0x01}};
  EXPECT_EQ(DecodeFloats(bytes, DType::kFloat8E4M3), (std::vector<float>{448, -1, 0x1p-9f}));
}

}  // namespace
}  // namespace sidewarp
