// What the data folder knows of tables and of changes to them.
#ifndef SIDEWARP_SERVER_STORAGE_TABLES_H_
#define SIDEWARP_SERVER_STORAGE_TABLES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace sidewarp::server::storage {

// A table as it was loaded.
struct StoredTable {
  std::string name;
  std::string format;  // "float16", "int4" and so on.
  int64_t rows = 0;
  int64_t dim = 0;
  int64_t row_bytes = 0;
  bool keyed = false;
  int64_t capacity = 0;  // Of a keyed table.
  bool in_host_memory = false;
  int64_t cache_rows = 0;
  bool has_moments = false;  // Changes may bring moments even if this is false.

  bool operator==(const StoredTable&) const = default;
};

// What a table has one of for each row, in the order of a base's data. The values are stored.
enum class Column : uint8_t {
  kKeys = 0,     // int64
  kRows = 1,     // row_bytes each
  kMoments = 2,  // float32
};

// New values in one column of one table.
struct Change {
  size_t table = 0;  // Its position among the version's tables.
  Column column = Column::kRows;
  std::span<const int64_t> rows;      // Negative ones are passed over.
  std::span<const std::byte> values;  // One for each entry of `rows`.
};

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_SERVER_STORAGE_TABLES_H_
