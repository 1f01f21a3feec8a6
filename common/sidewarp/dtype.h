// The element types of tensors.
#ifndef SIDEWARP_DTYPE_H_
#define SIDEWARP_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sidewarp {

// The values are those of sidewarp.v1.DataType.
enum class DType : uint8_t {
  kFloat32 = 1,
  kFloat16 = 2,
  kBFloat16 = 3,
  kFloat8E4M3 = 4,  // The "fn" flavour: no infinities, largest value 448.
  kInt32 = 5,
  kInt64 = 6,
  kBool = 7,  // One byte; anything but 0 is true.
  kUint8 = 8,
};

constexpr bool IsDType(int value) {
  return value >= static_cast<int>(DType::kFloat32) && value <= static_cast<int>(DType::kUint8);
}

constexpr size_t SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kInt64:
      return 8;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    case DType::kFloat8E4M3:
    case DType::kBool:
    case DType::kUint8:
      return 1;
  }
  return 0;
}

// As NumPy and PyTorch spell it.
constexpr std::string_view NameOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return "float32";
    case DType::kFloat16:
      return "float16";
    case DType::kBFloat16:
      return "bfloat16";
    case DType::kFloat8E4M3:
      return "float8_e4m3fn";
    case DType::kInt32:
      return "int32";
    case DType::kInt64:
      return "int64";
    case DType::kBool:
      return "bool";
    case DType::kUint8:
      return "uint8";
  }
  return "unknown";
}

}  // namespace sidewarp

#endif  // SIDEWARP_DTYPE_H_
