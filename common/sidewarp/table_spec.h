// What describes an embedding table to a load, in a file and in a model's status.
#ifndef SIDEWARP_TABLE_SPEC_H_
#define SIDEWARP_TABLE_SPEC_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "sidewarp/dtype.h"
#include "sidewarp/row_format.h"

namespace sidewarp {

// proto/sidewarp/v1/embedding.proto explains each field.
struct TableSpec {
  std::string name;
  DType dtype = DType::kFloat32;  // Unused if there is a format.
  int64_t rows = 0;
  int64_t dim = 0;
  std::optional<RowFormat> format;
  int64_t row_bytes = 0;  // Needed only if rows are padded.
  std::optional<RowFormat> store_as;
  bool keyed = false;
  int64_t capacity = 0;
  bool in_host_memory = false;
  std::optional<int64_t> cache_rows;
  bool has_moments = false;
  bool zeros = false;

  bool operator==(const TableSpec&) const = default;
};

// The sizes of a table's data in a stream, in their order there.
struct TableBytes {
  size_t keys = 0;
  size_t rows = 0;
  size_t moments = 0;

  size_t total() const { return keys + rows + moments; }
};

inline std::optional<RowFormat> FormatOf(const TableSpec& spec) {
  return spec.format ? spec.format : RowFormatOf(spec.dtype);
}

// Nothing if the table has no format, or a shape that cannot be.
std::optional<TableBytes> StreamBytesOf(const TableSpec& spec);

// The type of a tensor that holds rows of `format`.
constexpr DType TensorTypeOf(RowFormat format) {
  return IsQuantised(format) ? DType::kUint8 : FloatTypeOf(format);
}

// The most elements that a row of `row_bytes` holds, or less than 1 if it is too short for any.
constexpr int64_t DimOfRow(RowFormat format, int64_t row_bytes) {
  return (row_bytes - ScaleBytes(format)) * 8 / ElementBits(format);
}

constexpr std::optional<RowFormat> RowFormatNamed(std::string_view name) {
  if (name == NameOf(DType::kFloat8E4M3)) return RowFormat::kFloat8E4M3;
  for (const RowFormat format : kRowFormats) {
    if (NameOf(format) == name) return format;
  }
  return std::nullopt;
}

}  // namespace sidewarp

#endif  // SIDEWARP_TABLE_SPEC_H_
