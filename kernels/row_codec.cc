#include "kernels/row_codec.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels {
namespace {

// Anything larger is nearer to 480, whose bits are NaN's, than to the largest number, 448.
constexpr float kFloat8Limit = 464;

template <class Bits>
Bits ReadBits(const std::byte* from, int64_t index) {
  Bits bits;
  std::memcpy(&bits, from + index * sizeof bits, sizeof bits);
  return bits;
}

template <class Bits>
void WriteBits(Bits bits, std::byte* to, int64_t index) {
  std::memcpy(to + index * sizeof bits, &bits, sizeof bits);
}

// To the nearest even, without a call. REQUIRES: 0 <= value < 2^23.
uint32_t RoundToWhole(float value) { return std::bit_cast<uint32_t>(value + 0x1p23F) & 0x7FFFFF; }

// REQUIRES: `value` is NaN or within kFloat8Limit.
uint8_t FloatToFloat8(float value) {
  const float size = std::abs(value);
  const auto bits = std::bit_cast<uint32_t>(size);
  uint32_t code = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  if (size < 0x1p-6F) code = RoundToWhole(size * 0x1p9F);
  if (std::isnan(value)) code = 0x7F;
  return static_cast<uint8_t>(code | (std::signbit(value) ? 0x80 : 0));
}

void WriteFloats(std::span<const float> values, DType dtype, std::byte* to) {
  const auto write = [&](auto convert) {
    for (int64_t i = 0; i < std::ssize(values); ++i) WriteBits(convert(values[i]), to, i);
  };
  if (dtype == DType::kFloat32) write([](float value) { return value; });
  if (dtype == DType::kFloat16) write(FloatToFloat16);
  if (dtype == DType::kBFloat16) write([](float value) { return FloatToBFloat16(value); });
  if (dtype == DType::kFloat8E4M3) write(FloatToFloat8);
}

void ReadFloats(const std::byte* from, DType dtype, std::span<float> values) {
  const auto read = [&]<class Bits>(float (*convert)(Bits)) {
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = convert(ReadBits<Bits>(from, i));
  };
  if (dtype == DType::kFloat32) read(+[](float value) { return value; });
  if (dtype == DType::kFloat16) read(Float16ToFloat);
  if (dtype == DType::kBFloat16) read(BFloat16ToFloat);
  if (dtype == DType::kFloat8E4M3) read(Float8E4M3ToFloat);
}

struct CodeGrid {
  float scale;
  float bias;
  float inverse_scale;
};

// Each step is rounded as PyTorch rounds it, or some codes would differ from its own.
CodeGrid FitGrid(float low, float high, RowFormat format) {
  if (format == RowFormat::kInt8) return {(high - low) / 255, low, 255 / (high - low + 1e-8F)};
  const auto to_half = [](float value) { return Float16ToFloat(FloatToFloat16(value)); };
  const float bias = to_half(low);
  float scale = to_half((high - bias) / static_cast<float>((1 << ElementBits(format)) - 1));
  if (scale == 0) scale = 1;
  return {scale, bias, 1 / scale};
}

template <int kBits>
void WriteCodes(std::span<const float> values, const CodeGrid& grid, std::byte* codes) {
  constexpr size_t kPerByte = 8 / kBits;
  constexpr float kTop = (1 << kBits) - 1;
  for (size_t first = 0; first < values.size(); first += kPerByte) {
    uint32_t byte = 0;
    for (size_t i = 0; i < kPerByte && first + i < values.size(); ++i) {
      const float steps = (values[first + i] - grid.bias) * grid.inverse_scale;
      byte |= RoundToWhole(std::clamp(steps, 0.0F, kTop)) << (i * kBits);
    }
    codes[first / kPerByte] = static_cast<std::byte>(byte);
  }
}

absl::Status QuantiseRow(std::span<const float> values, RowFormat format, int64_t number,
                         std::byte* row) {
  float low = values[0];
  float high = values[0];
  for (const float value : values) {
    if (!std::isfinite(value)) {
      return absl::InvalidArgumentError(absl::StrCat("row ", number, " has the value ", value, "; ",
                                                     NameOf(format), " holds finite values only"));
    }
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const CodeGrid grid = FitGrid(low, high, format);
  if (!std::isfinite(grid.scale) || !std::isfinite(grid.bias)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "row ", number, " has values from ", low, " to ", high, "; as ", NameOf(format),
        " its scale and its lowest value must fit in ", NameOf(FloatTypeOf(format))));
  }
  std::byte* const codes = row + ElementsAt(format);
  if (ElementBits(format) == 8) WriteCodes<8>(values, grid, codes);
  if (ElementBits(format) == 4) WriteCodes<4>(values, grid, codes);
  if (ElementBits(format) == 2) WriteCodes<2>(values, grid, codes);
  WriteFloats({{grid.scale, grid.bias}}, FloatTypeOf(format),
              row + ScaleAt(format, std::ssize(values)));
  return absl::OkStatus();
}

void DequantiseRow(const std::byte* row, RowFormat format, int64_t dim, float* values) {
  float scale_and_bias[2] = {};
  ReadFloats(row + ScaleAt(format, dim), FloatTypeOf(format), scale_and_bias);
  const std::byte* const codes = row + ElementsAt(format);
  const int bits = ElementBits(format);
  for (int64_t i = 0; i < dim; ++i) {
    const int code =
        std::to_integer<int>(codes[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
    values[i] = static_cast<float>(code * double{scale_and_bias[0]} + scale_and_bias[1]);
  }
}

}  // namespace

absl::Status EncodeRows(std::span<const float> values, RowFormat format, int64_t dim,
                        std::byte* rows, int64_t first_row) {
  if (IsQuantised(format)) {
    for (int64_t i = 0; i < std::ssize(values) / dim; ++i) {
      absl::Status status = QuantiseRow(values.subspan(i * dim, dim), format, first_row + i,
                                        rows + i * RowBytes(format, dim));
      if (!status.ok()) return status;
    }
    return absl::OkStatus();
  }
  if (format == RowFormat::kFloat8E4M3) {
    const auto large =
        std::ranges::find_if(values, [](float value) { return std::abs(value) > kFloat8Limit; });
    if (large != values.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("row ", first_row + (large - values.begin()) / dim, " has the value ",
                       *large, "; ", NameOf(format), " holds values from -448 to 448"));
    }
  }
  WriteFloats(values, FloatTypeOf(format), rows);
  return absl::OkStatus();
}

void DecodeRows(std::span<const std::byte> rows, RowFormat format, int64_t dim, float* values) {
  const int64_t row_bytes = RowBytes(format, dim);
  const int64_t count = std::ssize(rows) / row_bytes;
  if (!IsQuantised(format)) {
    ReadFloats(rows.data(), FloatTypeOf(format), std::span(values, count * dim));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    DequantiseRow(&rows[i * row_bytes], format, dim, values + i * dim);
  }
}

}  // namespace sidewarp::kernels
