#include "sidewarp/shape.h"

#include <cstdint>
#include <limits>
#include <optional>

#include "gtest/gtest.h"

namespace sidewarp {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

TEST(ByteSizeTest, MultipliesTheExtentsAndTheElementSize) {
  EXPECT_EQ(ByteSize(DType::kFloat16, Shape{2, 3, 5}), 60u);
  EXPECT_EQ(ByteSize(DType::kInt64, Shape{}), 8u);
  EXPECT_EQ(ByteSize(DType::kFloat32, Shape{7, 0, 3}), 0u);
}

TEST(ByteSizeTest, RefusesNegativeExtents) {
  EXPECT_EQ(ByteSize(DType::kBool, Shape{-1}), std::nullopt);
  EXPECT_EQ(ByteSize(DType::kBool, Shape{-2, -2}), std::nullopt);
  EXPECT_EQ(ByteSize(DType::kBool, Shape{0, -1}), std::nullopt);
}

TEST(ByteSizeTest, TheLimitIsIncluded) {
  constexpr int64_t kMostFloats = kMaxTensorBytes / sizeof(float);
  EXPECT_EQ(ByteSize(DType::kFloat32, Shape{kMostFloats}), kMaxTensorBytes);
  EXPECT_EQ(ByteSize(DType::kFloat32, Shape{kMostFloats + 1}), std::nullopt);
}

TEST(ByteSizeTest, RefusesProductsThatWrapAround) {
  EXPECT_EQ(ByteSize(DType::kBool, Shape{int64_t{1} << 32, int64_t{1} << 32}), std::nullopt);
  EXPECT_EQ(ByteSize(DType::kInt64, Shape{kLargest}), std::nullopt);
}

// Strides are made of the other extents, and must not overflow either.
TEST(ByteSizeTest, AZeroDoesNotExcuseHugeExtents) {
  EXPECT_EQ(ByteSize(DType::kBool, Shape{0, kLargest}), std::nullopt);
  EXPECT_EQ(ByteSize(DType::kBool, Shape{kLargest, 0}), std::nullopt);
}

TEST(ShapeTextTest, ListsTheExtentsInBrackets) {
  EXPECT_EQ(ShapeText(Shape{2, 3}), "[2, 3]");
  EXPECT_EQ(ShapeText(Shape{}), "[]");
}

}  // namespace
}  // namespace sidewarp
