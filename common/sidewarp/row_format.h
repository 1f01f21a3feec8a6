// How the rows of an embedding table are stored: on a device, on the wire and in files alike.
#ifndef SIDEWARP_ROW_FORMAT_H_
#define SIDEWARP_ROW_FORMAT_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "sidewarp/dtype.h"

namespace sidewarp {

// An element of a quantised row is code * scale + bias. Codes are unsigned, and the first is in a
// byte's low bits. Nothing is padded. The values are those of sidewarp.v1.RowFormat.
enum class RowFormat : uint8_t {
  kFloat32 = 1,
  kFloat16 = 2,
  kBFloat16 = 3,
  kFloat8E4M3 = 4,
  // PyTorch's: the codes, then a scale and a bias, in float32 for int8 and otherwise in float16.
  kInt8 = 5,
  kInt4 = 6,
  kInt2 = 7,
  // FBGEMM's: a scale and a bias in float16, then the codes.
  kFbgemmInt8 = 8,
  kFbgemmInt4 = 9,
  kFbgemmInt2 = 10,
};

inline constexpr RowFormat kRowFormats[] = {
    RowFormat::kFloat32,    RowFormat::kFloat16,   RowFormat::kBFloat16, RowFormat::kFloat8E4M3,
    RowFormat::kInt8,       RowFormat::kInt4,      RowFormat::kInt2,     RowFormat::kFbgemmInt8,
    RowFormat::kFbgemmInt4, RowFormat::kFbgemmInt2};

constexpr bool IsQuantised(RowFormat format) { return format >= RowFormat::kInt8; }

// The type of a float row's elements, or of a quantised row's scale and bias.
constexpr DType FloatTypeOf(RowFormat format) {
  if (format == RowFormat::kFloat32 || format == RowFormat::kInt8) return DType::kFloat32;
  if (format == RowFormat::kBFloat16) return DType::kBFloat16;
  return format == RowFormat::kFloat8E4M3 ? DType::kFloat8E4M3 : DType::kFloat16;
}

// The format of plain rows of `dtype`, if that is a float type.
constexpr std::optional<RowFormat> RowFormatOf(DType dtype) {
  if (dtype == DType::kFloat32) return RowFormat::kFloat32;
  if (dtype == DType::kFloat16) return RowFormat::kFloat16;
  if (dtype == DType::kBFloat16) return RowFormat::kBFloat16;
  if (dtype == DType::kFloat8E4M3) return RowFormat::kFloat8E4M3;
  return std::nullopt;
}

constexpr int ElementBits(RowFormat format) {
  if (!IsQuantised(format)) return 8 * static_cast<int>(SizeOf(FloatTypeOf(format)));
  if (format == RowFormat::kInt4 || format == RowFormat::kFbgemmInt4) return 4;
  return format == RowFormat::kInt2 || format == RowFormat::kFbgemmInt2 ? 2 : 8;
}

// The bytes of a row's scale and bias together.
constexpr int ScaleBytes(RowFormat format) {
  return IsQuantised(format) ? 2 * static_cast<int>(SizeOf(FloatTypeOf(format))) : 0;
}

constexpr int64_t RowBytes(RowFormat format, int64_t dim) {
  return (dim * ElementBits(format) + 7) / 8 + ScaleBytes(format);
}

// Where a row's elements start.
constexpr int ElementsAt(RowFormat format) {
  return format >= RowFormat::kFbgemmInt8 ? ScaleBytes(format) : 0;
}

// Where a quantised row's scale is. The bias follows it.
constexpr int64_t ScaleAt(RowFormat format, int64_t dim) {
  return ElementsAt(format) > 0 ? 0 : RowBytes(format, dim) - ScaleBytes(format);
}

constexpr std::string_view NameOf(RowFormat format) {
  constexpr std::string_view kNames[] = {"float32",     "float16",    "bfloat16", "float8_e4m3",
                                         "int8",        "int4",       "int2",     "fbgemm_int8",
                                         "fbgemm_int4", "fbgemm_int2"};
  return kNames[static_cast<int>(format) - 1];
}

}  // namespace sidewarp

#endif  // SIDEWARP_ROW_FORMAT_H_
