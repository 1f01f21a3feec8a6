// Tensor shapes, and sizes that cannot overflow.
#ifndef SIDEWARP_SHAPE_H_
#define SIDEWARP_SHAPE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "sidewarp/dtype.h"

namespace sidewarp {

using Shape = absl::InlinedVector<int64_t, 4>;

// No tensor is larger, so that sums of sizes and products of strides fit 64 bits with room to
// spare.
inline constexpr size_t kMaxTensorBytes = size_t{1} << 48;

// The size of a dense tensor. Nothing if an extent is negative, or if the extents other than zero
// multiply to more than kMaxTensorBytes.
std::optional<size_t> ByteSize(DType dtype, std::span<const int64_t> shape);

// As in "[2, 3]".
std::string ShapeText(std::span<const int64_t> shape);

}  // namespace sidewarp

#endif  // SIDEWARP_SHAPE_H_
