// A TableSpec to and from its message. Whoever includes this links the messages.
#ifndef SIDEWARP_TABLE_SPEC_MESSAGE_H_
#define SIDEWARP_TABLE_SPEC_MESSAGE_H_

#include <iterator>
#include <optional>

#include "sidewarp/table_spec.h"
#include "sidewarp/v1/embedding.pb.h"

namespace sidewarp {

static_assert(std::size(kRowFormats) == v1::RowFormat_MAX);

inline void EncodeTableSpec(const TableSpec& spec, v1::TableSpec& message) {
  message.set_name(spec.name);
  message.set_dtype(static_cast<v1::DataType>(spec.dtype));
  message.set_rows(spec.rows);
  message.set_dim(spec.dim);
  message.set_format(static_cast<v1::RowFormat>(spec.format.value_or(RowFormat{})));
  message.set_row_bytes(spec.row_bytes);
  message.set_store_as(static_cast<v1::RowFormat>(spec.store_as.value_or(RowFormat{})));
  message.set_keyed(spec.keyed);
  message.set_capacity(spec.capacity);
  message.set_in_host_memory(spec.in_host_memory);
  if (spec.cache_rows) message.set_cache_rows(*spec.cache_rows);
  message.set_has_moments(spec.has_moments);
  message.set_zeros(spec.zeros);
}

// A type or a format that this side does not know is left out.
inline TableSpec DecodeTableSpec(const v1::TableSpec& message) {
  const auto format = [](v1::RowFormat value) -> std::optional<RowFormat> {
    if (value == v1::ROW_FORMAT_UNSPECIFIED || !v1::RowFormat_IsValid(value)) return std::nullopt;
    return static_cast<RowFormat>(value);
  };
  return {
      .name = std::string(message.name()),
      .dtype = IsDType(message.dtype()) ? static_cast<DType>(message.dtype()) : DType{},
      .rows = message.rows(),
      .dim = message.dim(),
      .format = format(message.format()),
      .row_bytes = message.row_bytes(),
      .store_as = format(message.store_as()),
      .keyed = message.keyed(),
      .capacity = message.capacity(),
      .in_host_memory = message.in_host_memory(),
      .cache_rows = message.has_cache_rows() ? std::optional(message.cache_rows()) : std::nullopt,
      .has_moments = message.has_moments(),
      .zeros = message.zeros()};
}

}  // namespace sidewarp

#endif  // SIDEWARP_TABLE_SPEC_MESSAGE_H_
