#include "server/storage/records.h"

#include <bit>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace sidewarp::server::storage {

static_assert(std::endian::native == std::endian::little);

// The names of these members are part of the format.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredTable, name, format, rows, dim, row_bytes, keyed, capacity,
                                   in_host_memory, cache_rows, has_moments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BaseRecord, tables, file_bytes, crc32c)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelRecord, device, serving, previous)

namespace {

using Json = nlohmann::json;

// Numbers in keys are big-endian, so that they sort.
void AppendBigEndian(uint64_t number, int bytes, std::string& key) {
  while (bytes-- > 0) key.push_back(static_cast<char>(number >> (8 * bytes)));
}

uint64_t FromBigEndian(std::string_view bytes) {
  uint64_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

// What is not JSON gives a value that DecodeJson refuses.
Json Parse(std::string_view bytes) {
  return Json::parse(bytes, nullptr, /*allow_exceptions=*/false);
}

template <class Record>
std::optional<Record> DecodeJson(const Json& record) {
  try {
    return record.get<Record>();
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

bool InBase(const StoredTable& table, Column column) {
  return column == Column::kRows || (column == Column::kKeys ? table.keyed : table.has_moments);
}

constexpr Column kColumns[] = {Column::kKeys, Column::kRows, Column::kMoments};

std::string TensorName(const StoredTable& table, Column column) {
  if (column == Column::kRows) return table.name;
  return absl::StrCat(table.name, column == Column::kKeys ? ".keys" : ".moments");
}

Json TensorEntry(const StoredTable& table, Column column) {
  const auto entry = [](const char* dtype, const std::vector<int64_t>& shape) {
    return Json{{"dtype", dtype}, {"shape", shape}};
  };
  if (column == Column::kKeys) return entry("I64", {table.rows});
  if (column == Column::kMoments) return entry("F32", {table.rows});
  if (table.format == "float32") return entry("F32", {table.rows, table.dim});
  if (table.format == "float16") return entry("F16", {table.rows, table.dim});
  if (table.format == "bfloat16") return entry("BF16", {table.rows, table.dim});
  if (table.format == "float8_e4m3") return entry("F8_E4M3", {table.rows, table.dim});
  return entry("U8", {table.rows, table.row_bytes});
}

Json TableMetadata(const StoredTable& table) {
  Json metadata = {{"format", table.format}, {"dim", table.dim}};
  if (table.keyed) metadata["capacity"] = table.capacity;
  if (table.in_host_memory) {
    metadata["in_host_memory"] = true;
    metadata["cache_rows"] = table.cache_rows;
  }
  return metadata;
}

}  // namespace

std::string VersionPrefix(int64_t number) {
  std::string key = "v";
  AppendBigEndian(number, 8, key);
  return key;
}

std::string VersionKey(int64_t number, char tag) { return VersionPrefix(number) + tag; }

std::string TokenKey(int64_t number, int64_t slot) {
  std::string key = VersionKey(number, kTokenTag);
  AppendBigEndian(slot, 4, key);
  return key;
}

void AppendCell(const Cell& cell, std::string& key) {
  AppendBigEndian(cell.table, 4, key);
  AppendBigEndian(static_cast<uint8_t>(cell.column), 1, key);
  AppendBigEndian(cell.row, 8, key);
}

std::optional<Cell> DecodeCell(std::string_view bytes) {
  if (bytes.size() != 13 || FromBigEndian(bytes.substr(4, 1)) >= std::size(kColumns)) {
    return std::nullopt;
  }
  return Cell{.table = FromBigEndian(bytes.substr(0, 4)),
              .column = static_cast<Column>(bytes[4]),
              .row = static_cast<int64_t>(FromBigEndian(bytes.substr(5)))};
}

std::string EncodeCount(uint64_t count) {
  return {reinterpret_cast<const char*>(&count), sizeof(count)};
}

bool DecodeCount(std::string_view bytes, uint64_t& count) {
  if (bytes.size() != sizeof(count)) return false;
  std::memcpy(&count, bytes.data(), sizeof(count));
  return true;
}

std::string EncodeModel(const ModelRecord& model) {
  return Json(model).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<ModelRecord> DecodeModel(std::string_view bytes) {
  return DecodeJson<ModelRecord>(Parse(bytes));
}

std::string EncodeBase(const BaseRecord& base) {
  Json record = base;
  if (!base.shard.empty()) record["shard"] = absl::Base64Escape(base.shard);
  return record.dump();
}

std::optional<BaseRecord> DecodeBase(std::string_view bytes) {
  const Json record = Parse(bytes);
  std::optional<BaseRecord> base = DecodeJson<BaseRecord>(record);
  if (!base || !record.contains("shard")) return base;
  const std::optional<std::string> shard = DecodeJson<std::string>(record["shard"]);
  if (!shard || !absl::Base64Unescape(*shard, &base->shard)) return std::nullopt;
  return base;
}

absl::StatusOr<std::string> BaseHeader(const std::vector<StoredTable>& tables) {
  Json header = {{"__metadata__", Json::object()}};
  Json metadata = Json::object();
  uint64_t offset = 0;
  for (const StoredTable& table : tables) {
    metadata[table.name] = TableMetadata(table);
    for (const Column column : kColumns) {
      if (!InBase(table, column)) continue;
      const uint64_t end = offset + table.rows * ValueBytes(table, column);
      Json entry = TensorEntry(table, column);
      entry["data_offsets"] = {offset, end};
      offset = end;
      if (const std::string name = TensorName(table, column); !header.emplace(name, entry).second) {
        return absl::InvalidArgumentError(absl::StrCat(
            "the table \"", absl::CHexEscape(table.name), "\" cannot be stored, since the name \"",
            absl::CHexEscape(name), "\" is taken in its file; rename it"));
      }
    }
  }
  try {
    header["__metadata__"]["sidewarp.tables"] = metadata.dump();
    std::string text = header.dump();
    text.resize((text.size() + 7) / 8 * 8, ' ');
    return EncodeCount(text.size()) + text;
  } catch (const Json::exception&) {
    return absl::InvalidArgumentError("a table's name is not UTF-8, as it must be to be stored");
  }
}

uint64_t BaseDataBytes(const std::vector<StoredTable>& tables) {
  uint64_t bytes = 0;
  for (const StoredTable& table : tables) {
    for (const Column column : kColumns) {
      if (InBase(table, column)) bytes += table.rows * ValueBytes(table, column);
    }
  }
  return bytes;
}

size_t ValueBytes(const StoredTable& table, Column column) {
  if (column == Column::kRows) return table.row_bytes;
  return column == Column::kKeys ? sizeof(int64_t) : sizeof(float);
}

}  // namespace sidewarp::server::storage
