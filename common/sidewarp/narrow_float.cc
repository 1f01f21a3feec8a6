#include "sidewarp/narrow_float.h"

#include <cstring>

#include "absl/log/log.h"

namespace sidewarp {
namespace {

template <class Bits, class Convert>
std::vector<std::byte> Encode(std::span<const float> values, Convert convert) {
  std::vector<std::byte> bytes(values.size() * sizeof(Bits));
  for (size_t i = 0; i < values.size(); ++i) {
    const Bits bits = convert(values[i]);
    std::memcpy(&bytes[i * sizeof bits], &bits, sizeof bits);
  }
  return bytes;
}

template <class Bits, class Convert>
std::vector<float> Decode(std::span<const std::byte> bytes, Convert convert) {
  std::vector<float> values(bytes.size() / sizeof(Bits));
  for (size_t i = 0; i < values.size(); ++i) {
    Bits bits;
    std::memcpy(&bits, &bytes[i * sizeof bits], sizeof bits);
    values[i] = convert(bits);
  }
  return values;
}

float Unchanged(float value) { return value; }

}  // namespace

std::vector<std::byte> EncodeFloats(std::span<const float> values, DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return Encode<float>(values, Unchanged);
    case DType::kFloat16:
      return Encode<uint16_t>(values, FloatToFloat16);
    case DType::kBFloat16:
      return Encode<uint16_t>(values, [](float value) { return FloatToBFloat16(value); });
    default:
      LOG(FATAL) << "cannot encode floats as " << NameOf(dtype);
  }
}

std::vector<float> DecodeFloats(std::span<const std::byte> bytes, DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return Decode<float>(bytes, Unchanged);
    case DType::kFloat16:
      return Decode<uint16_t>(bytes, Float16ToFloat);
    case DType::kBFloat16:
      return Decode<uint16_t>(bytes, BFloat16ToFloat);
    case DType::kFloat8E4M3:
      return Decode<uint8_t>(bytes, Float8E4M3ToFloat);
    default:
      LOG(FATAL) << "cannot decode " << NameOf(dtype) << " as floats";
  }
}

}  // namespace sidewarp
