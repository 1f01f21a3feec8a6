#include "server/embedding/table_rules.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/row_codec.h"
#include "server/base/errors.h"
#include "server/base/tensor.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

constexpr size_t kMaxNameBytes = 256;
// A row that is converted or unpadded is held whole in host memory.
constexpr int64_t kMaxConvertedRowBytes = int64_t{16} << 20;
constexpr int64_t kMaxPaddingBytes = 4096;
// From here on a number rounds to infinity.
constexpr float kFloat16Limit = 65520;

absl::Status SetFormat(const TableSpec& sent, RowFormat format, TableSpec& spec) {
  const RowFormat stored = sent.store_as.value_or(format);
  if (stored != format && ElementBits(format) < 16) {
    return Invalid("store_as is ", NameOf(stored), ", and the rows are ", NameOf(format),
                   "; only float32, float16 and bfloat16 rows are converted");
  }
  const int64_t packed = RowBytes(format, sent.dim);
  const int64_t stride = sent.row_bytes == 0 ? packed : sent.row_bytes;
  SW_RETURN_IF_ERROR(CheckRange("row_bytes", stride, packed, packed + kMaxPaddingBytes));
  if ((stored != format || stride != packed) && stride > kMaxConvertedRowBytes) {
    return Invalid("a row has ", stride, " bytes; one that is converted or padded has at most ",
                   kMaxConvertedRowBytes);
  }
  spec.format = stored;
  spec.dtype = TensorTypeOf(stored);
  spec.row_bytes = RowBytes(stored, sent.dim);
  return absl::OkStatus();
}

absl::Status SetRoom(const TableSpec& sent, TableSpec& spec) {
  if (!sent.keyed && sent.capacity != 0) {
    return Invalid("capacity is ", sent.capacity, "; only a keyed table has one");
  }
  const int64_t room = sent.capacity == 0 ? sent.rows : sent.capacity;
  const int64_t most_rows = static_cast<int64_t>(kMaxTensorBytes) / spec.row_bytes;
  SW_RETURN_IF_ERROR(CheckRange(sent.keyed ? "capacity" : "rows", room, sent.rows, most_rows));
  if (sent.keyed) spec.capacity = room;
  if (sent.in_host_memory) {
    spec.cache_rows = std::min(sent.cache_rows.value_or(room / 10), room);
    if (*spec.cache_rows >= 0) return absl::OkStatus();
    return Invalid("cache_rows is ", *spec.cache_rows, "; it must be at least 0");
  }
  if (sent.cache_rows.value_or(0) == 0) return absl::OkStatus();
  return Invalid("cache_rows is ", *sent.cache_rows, "; only a table in_host_memory has a cache");
}

}  // namespace

absl::Status CheckName(std::string_view what, std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes) return absl::OkStatus();
  return Invalid("the ", what, " name ", Quoted(name), " has ", name.size(),
                 " bytes; it must have from 1 to ", kMaxNameBytes);
}

absl::StatusOr<TableSpec> SpecToStore(const TableSpec& sent) {
  SW_RETURN_IF_ERROR(CheckName("table", sent.name));
  const std::string field = absl::StrCat("table ", Quoted(sent.name));
  const std::optional<RowFormat> format = FormatOf(sent);
  if (!format) {
    return Invalid(field, " has type ", NameOf(sent.dtype),
                   " and no format; it must be float32, float16, bfloat16 or float8, or name the "
                   "format of its packed rows");
  }
  if (!StreamBytesOf({.rows = sent.rows, .dim = sent.dim, .format = format})) {
    return Invalid(field, " has shape ", ShapeText(Shape{sent.rows, sent.dim}),
                   "; it must be [rows, dim], with dim from 1 to 2^31 - 1 and at most 2^48 bytes");
  }
  TableSpec spec = {.name = sent.name,
                    .rows = sent.rows,
                    .dim = sent.dim,
                    .keyed = sent.keyed,
                    .in_host_memory = sent.in_host_memory,
                    .has_moments = sent.has_moments};
  SW_RETURN_IF_ERROR(InContext(field, SetFormat(sent, *format, spec)));
  SW_RETURN_IF_ERROR(InContext(field, SetRoom(sent, spec)));
  return spec;
}

absl::Status ConvertRows(std::span<const std::byte> rows, RowLayout layout, const TableSpec& table,
                         int64_t first_row, std::byte* into) {
  const RowFormat format = *table.format;
  std::vector<float> values(layout.format == format ? 0 : table.dim);
  for (int64_t row = first_row; !rows.empty(); ++row) {
    const std::span packed = rows.first(RowBytes(layout.format, table.dim));
    if (layout.format == format) {
      std::ranges::copy(packed, into);
    } else {
      kernels::DecodeRows(packed, layout.format, table.dim, values.data());
      const auto overflows = [](float x) { return std::abs(x) >= kFloat16Limit && !std::isinf(x); };
      const auto large =
          format == RowFormat::kFloat16 ? std::ranges::find_if(values, overflows) : values.end();
      if (large != values.end()) {
        return Invalid("row ", row, " has the value ", *large,
                       ", which is too large for float16; bfloat16 would hold it");
      }
      SW_RETURN_IF_ERROR(kernels::EncodeRows(values, format, table.dim, into, row));
    }
    rows = rows.subspan(layout.stride);
    into += table.row_bytes;
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::server::embedding
