#include "kernels/row_codec.h"

#include <cmath>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sidewarp/narrow_float.h"
#include "tests/kernels/lookup/random_cases.h"

namespace sidewarp::kernels {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

std::vector<uint8_t> EncodedRow(const std::vector<float>& row, RowFormat format) {
  std::vector<uint8_t> bytes(RowBytes(format, std::ssize(row)));
  EXPECT_TRUE(
      EncodeRows(row, format, std::ssize(row), reinterpret_cast<std::byte*>(bytes.data())).ok());
  return bytes;
}

TEST(RowCodecTest, PacksAsPyTorchAndFbgemmDo) {
  EXPECT_THAT(EncodedRow({-2, 253, 0.5, 1.5}, RowFormat::kInt8),
              ElementsAre(0, 255, 2, 4, 0, 0, 0x80, 0x3F, 0, 0, 0, 0xC0));
  EXPECT_THAT(EncodedRow({-2, 13, 1}, RowFormat::kInt4), ElementsAre(0xF0, 3, 0, 0x3C, 0, 0xC0));
  EXPECT_THAT(EncodedRow({0, -2, 1, -1}, RowFormat::kInt2), ElementsAre(0x72, 0, 0x3C, 0, 0xC0));
  EXPECT_THAT(EncodedRow({253, -2}, RowFormat::kFbgemmInt8), ElementsAre(0, 0x3C, 0, 0xC0, 255, 0));
  EXPECT_THAT(EncodedRow({-2, -2}, RowFormat::kFbgemmInt4), ElementsAre(0, 0x3C, 0, 0xC0, 0));
}

TEST(RowCodecTest, QuantisedValuesComeBackWithinHalfAStep) {
  testing::RandomCases random(/*seed=*/1);
  for (const RowFormat format : kRowFormats) {
    if (!IsQuantised(format)) continue;
    const float half_step = 2.0F / static_cast<float>((1 << ElementBits(format)) - 1);
    for (const int64_t dim : {1, 7, 64}) {
      const std::vector<float> values = random.Floats(20 * dim);
      std::vector<std::byte> rows(20 * RowBytes(format, dim));
      ASSERT_TRUE(EncodeRows(values, format, dim, rows.data()).ok());
      std::vector<float> decoded(values.size());
      DecodeRows(rows, format, dim, decoded.data());
      EXPECT_THAT(decoded, Pointwise(FloatNear(1.01F * half_step), values)) << NameOf(format);
    }
  }
}

TEST(RowCodecTest, Float8RoundsToTheNearestEven) {
  for (uint8_t code = 0; code < 0x7E; ++code) {
    const float value = Float8E4M3ToFloat(code);
    const float tie = (value + Float8E4M3ToFloat(code + 1)) / 2;
    EXPECT_THAT(
        EncodedRow({value, -value, std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 1e3F)},
                   RowFormat::kFloat8E4M3),
        ElementsAre(code, code + 0x80, code, code + code % 2, code + 1));
  }
  EXPECT_THAT(EncodedRow({464, std::nanf("")}, RowFormat::kFloat8E4M3), ElementsAre(0x7E, 0x7F));
}

TEST(RowCodecTest, NamesTheRowThatAFormatCannotHold) {
  const auto error = [](float value, RowFormat format) {
    std::byte rows[32];
    return EncodeRows({{0, 1, 2, value}}, format, 2, rows, /*first_row=*/10).ToString();
  };
  EXPECT_THAT(error(std::nanf(""), RowFormat::kInt8), HasSubstr("row 11 has the value nan"));
  EXPECT_THAT(error(-1e5, RowFormat::kInt4), HasSubstr("row 11 has values from -100000 to 2"));
  EXPECT_THAT(error(465, RowFormat::kFloat8E4M3), HasSubstr("row 11 has the value 465"));
}

}  // namespace
}  // namespace sidewarp::kernels
