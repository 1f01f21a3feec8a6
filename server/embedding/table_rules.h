// What a load may ask of a table, and how rows get into a table's format.
#ifndef SIDEWARP_SERVER_EMBEDDING_TABLE_RULES_H_
#define SIDEWARP_SERVER_EMBEDDING_TABLE_RULES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "sidewarp/table_spec.h"

namespace sidewarp::server::embedding {

// `what` is "model" or "table".
absl::Status CheckName(std::string_view what, std::string_view name);

// Checks `sent`, and describes the table that it makes, with every default filled in.
absl::StatusOr<TableSpec> SpecToStore(const TableSpec& sent);

// How rows lie in a request.
struct RowLayout {
  RowFormat format;
  size_t stride;
};

// Writes `rows` to `into` in the format of `table`. Errors count rows from `first_row`.
// REQUIRES: `table` comes from SpecToStore.
absl::Status ConvertRows(std::span<const std::byte> rows, RowLayout layout, const TableSpec& table,
                         int64_t first_row, std::byte* into);

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_TABLE_RULES_H_
