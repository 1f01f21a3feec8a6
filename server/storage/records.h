// The keys and values of the database, as docs/data-folder.md gives them. They never change.
#ifndef SIDEWARP_SERVER_STORAGE_RECORDS_H_
#define SIDEWARP_SERVER_STORAGE_RECORDS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/storage/tables.h"

namespace sidewarp::server::storage {

inline constexpr std::string_view kCommitsKey = "c";
inline constexpr std::string_view kLastVersionKey = "l";
inline constexpr std::string_view kModelPrefix = "m";

// What follows a version's prefix.
inline constexpr char kBaseTag = 'b';
inline constexpr char kWritesTag = 'n';
inline constexpr char kTokenTag = 't';
inline constexpr char kValueTag = 'x';

std::string VersionPrefix(int64_t number);
std::string VersionKey(int64_t number, char tag);
std::string TokenKey(int64_t number, int64_t slot);

// Where a changed value belongs.
struct Cell {
  size_t table = 0;
  Column column = Column::kRows;
  int64_t row = 0;
};
// Appends what follows kValueTag.
void AppendCell(const Cell& cell, std::string& key);
std::optional<Cell> DecodeCell(std::string_view bytes);

std::string EncodeCount(uint64_t count);
bool DecodeCount(std::string_view bytes, uint64_t& count);

struct ModelRecord {
  std::string device;
  int64_t serving = 0;
  int64_t previous = 0;  // 0 for none.
};
std::string EncodeModel(const ModelRecord& model);
std::optional<ModelRecord> DecodeModel(std::string_view bytes);

// A version's base file.
struct BaseRecord {
  std::vector<StoredTable> tables;
  uint64_t file_bytes = 0;
  uint32_t crc32c = 0;  // Of the whole file.
  std::string shard;    // Any bytes.
};
std::string EncodeBase(const BaseRecord& base);
std::optional<BaseRecord> DecodeBase(std::string_view bytes);

// All of a base file before the tables' data. An error if the tables' names cannot stand in one.
absl::StatusOr<std::string> BaseHeader(const std::vector<StoredTable>& tables);
uint64_t BaseDataBytes(const std::vector<StoredTable>& tables);

// The size of one row's value in a column.
size_t ValueBytes(const StoredTable& table, Column column);

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_SERVER_STORAGE_RECORDS_H_
