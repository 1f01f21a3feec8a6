// Converts rows to and from their stored formats, on the host. No pointer need be aligned.
#ifndef SIDEWARP_KERNELS_ROW_CODEC_H_
#define SIDEWARP_KERNELS_ROW_CODEC_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "sidewarp/row_format.h"

namespace sidewarp::kernels {

// Writes RowBytes(format, dim) bytes for each row of `values`: the bytes that PyTorch's casts and
// prepack ops give. INVALID_ARGUMENT if a quantised or float8 row cannot hold its values; the
// message counts rows from `first_row`.
absl::Status EncodeRows(std::span<const float> values, RowFormat format, int64_t dim,
                        std::byte* rows, int64_t first_row = 0);

// Writes `dim` floats for each of `rows`.
void DecodeRows(std::span<const std::byte> rows, RowFormat format, int64_t dim, float* values);

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_ROW_CODEC_H_
