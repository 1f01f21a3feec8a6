#include "sidewarp/shape.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace sidewarp {

std::optional<size_t> ByteSize(DType dtype, std::span<const int64_t> shape) {
  size_t bytes = SizeOf(dtype);
  bool empty = false;
  for (int64_t extent : shape) {
    if (extent < 0) return std::nullopt;
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMaxTensorBytes) {
      return std::nullopt;
    }
  }
  return empty ? 0 : bytes;
}

std::string ShapeText(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace sidewarp
