#include "sidewarp/table_spec.h"

#include <limits>

#include "sidewarp/shape.h"

namespace sidewarp {

std::optional<TableBytes> StreamBytesOf(const TableSpec& spec) {
  const std::optional<RowFormat> format = FormatOf(spec);
  if (!format || spec.dim < 1 || spec.dim > std::numeric_limits<int32_t>::max()) {
    return std::nullopt;
  }
  const int64_t row_bytes = spec.row_bytes != 0 ? spec.row_bytes : RowBytes(*format, spec.dim);
  const std::optional<size_t> size = ByteSize(DType::kUint8, Shape{spec.rows, row_bytes});
  if (!size) return std::nullopt;
  const auto rows = static_cast<size_t>(spec.rows);
  return TableBytes{.keys = spec.keyed ? rows * sizeof(int64_t) : 0,
                    .rows = spec.zeros ? 0 : *size,
                    .moments = spec.has_moments ? rows * sizeof(float) : 0};
}

}  // namespace sidewarp
