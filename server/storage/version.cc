#include "server/storage/version.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "server/storage/base_file.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::storage {
namespace {

constexpr size_t kChangeBytes = size_t{4} << 20;

std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void DeleteBaseFile(const Directory& directory, int64_t version) {
  const rocksdb::Status status =
      directory.env().DeleteFile(directory.PathOf(BaseFileName(version)));
  LOG_IF(WARNING, !status.ok() && !status.IsPathNotFound()) << status.ToString();
}

}  // namespace

void Store::Erase(int64_t version) {
  // An empty file marks the records as left over, and takes no room from their deletion.
  directory->Create(BaseFileName(version), "").IgnoreError();
  const absl::Status status = database.Discard(VersionPrefix(version), VersionPrefix(version + 1));
  if (status.ok()) return DeleteBaseFile(*directory, version);
  LOG(WARNING) << "cannot delete version " << version << " yet: " << status.message();
}

class Version::Writer final : public VersionWriter {
 public:
  Writer(std::shared_ptr<Version> version, std::string shard)
      : version_(std::move(version)), shard_(std::move(shard)) {}

  absl::Status Start(std::vector<StoredTable> tables) {
    return file_.Start(*version_->store_->directory, version_->number_, std::move(tables));
  }
  absl::Status Append(std::span<const std::byte> bytes) override {
    return file_.Append(AsText(bytes));
  }
  absl::StatusOr<std::shared_ptr<StoredVersion>> Finish() override {
    SW_ASSIGN_OR_RETURN(BaseRecord base, file_.Finish());
    version_->base_ = std::move(base);
    version_->base_.shard = std::move(shard_);
    return std::move(version_);
  }

 private:
  std::shared_ptr<Version> version_;
  std::string shard_;
  BaseWriter file_;
};

absl::StatusOr<std::unique_ptr<VersionWriter>> Version::Start(std::shared_ptr<Store> store,
                                                              int64_t number,
                                                              std::vector<StoredTable> tables,
                                                              std::string shard) {
  auto writer = std::make_unique<Writer>(std::make_shared<Version>(std::move(store), number),
                                         std::move(shard));
  SW_RETURN_IF_ERROR(writer->Start(std::move(tables)));
  return writer;
}

absl::StatusOr<std::shared_ptr<Version>> Version::Load(const std::shared_ptr<Store>& store,
                                                       int64_t number) {
  auto version = std::make_shared<Version>(store, number);
  version->state = State::kNamed;
  const MutexLock lock(store->mutex);
  Database& database = store->database;

  const std::string base_key = VersionKey(number, kBaseTag);
  SW_ASSIGN_OR_RETURN(const std::optional<std::string> text, database.Get(base_key));
  std::optional<BaseRecord> base = DecodeBase(text.value_or(""));
  if (!base) return BadRecord(*store->directory, base_key);
  version->base_ = *std::move(base);

  const std::string writes_key = VersionKey(number, kWritesTag);
  SW_ASSIGN_OR_RETURN(const std::optional<std::string> writes, database.Get(writes_key));
  if (writes && !DecodeCount(*writes, version->writes_))
    return BadRecord(*store->directory, writes_key);
  return version;
}

Version::~Version() {
  if (state == State::kNew) DeleteBaseFile(*store_->directory, number_);
}

absl::Status Version::ReadBase(
    absl::FunctionRef<absl::Status(std::span<const std::byte>)> take) const {
  return ReadBaseFile(*store_->directory, number_, base_, take);
}

bool Version::Holds(const Cell& cell, size_t value_bytes) const {
  if (cell.table >= tables().size()) return false;
  const StoredTable& table = tables()[cell.table];
  const int64_t rows = table.keyed ? std::max(table.rows, table.capacity) : table.rows;
  return cell.row >= 0 && cell.row < rows && value_bytes == ValueBytes(table, cell.column) &&
         (table.keyed || cell.column != Column::kKeys);
}

absl::Status Version::ReadChanges(absl::FunctionRef<absl::Status(const Change&)> take) const {
  Cell last;
  std::vector<int64_t> rows;
  std::string values;
  const auto flush = [&] {
    if (rows.empty()) return absl::OkStatus();
    SW_RETURN_IF_ERROR(take({last.table, last.column, rows, std::as_bytes(std::span(values))}));
    rows.clear();
    values.clear();
    return absl::OkStatus();
  };

  const std::string prefix = VersionKey(number_, kValueTag);
  const MutexLock lock(store_->mutex);
  Database& database = store_->database;
  SW_RETURN_IF_ERROR(database.Scan(prefix, [&](std::string_view key, std::string_view value) {
    const std::optional<Cell> cell = DecodeCell(key.substr(prefix.size()));
    if (!cell || !Holds(*cell, value.size())) return BadRecord(*store_->directory, key);
    if (cell->table != last.table || cell->column != last.column ||
        values.size() + rows.size() * sizeof(int64_t) >= kChangeBytes) {
      SW_RETURN_IF_ERROR(flush());
    }
    last = *cell;
    rows.push_back(cell->row);
    values.append(value);
    return absl::OkStatus();
  }));
  return flush();
}

absl::StatusOr<StoredVersion::History> Version::ReadHistory() const {
  const MutexLock lock(store_->mutex);
  Database& database = store_->database;
  const uint64_t writes = writes_;
  std::map<uint64_t, std::string> tokens;
  SW_RETURN_IF_ERROR(database.Scan(VersionKey(number_, kTokenTag),
                                   [&](std::string_view key, std::string_view value) {
                                     uint64_t write = 0;
                                     if (!DecodeCount(value.substr(0, sizeof(write)), write))
                                       return BadRecord(*store_->directory, key);
                                     if (write + kTokensKept > writes)
                                       tokens.emplace(write, value.substr(sizeof(write)));
                                     return absl::OkStatus();
                                   }));
  History history = {.writes = static_cast<int64_t>(writes)};
  for (auto& [write, token] : tokens) history.tokens.push_back(std::move(token));
  return history;
}

absl::Status Version::Add(const Change& change, rocksdb::WriteBatch& batch) const {
  CHECK_LT(change.table, tables().size());
  const size_t size = ValueBytes(tables()[change.table], change.column);
  CHECK_EQ(change.values.size(), change.rows.size() * size);
  std::string key = VersionKey(number_, kValueTag);
  const size_t prefix_size = key.size();
  for (size_t i = 0; i < change.rows.size(); ++i) {
    const Cell cell = {change.table, change.column, change.rows[i]};
    if (cell.row < 0) continue;
    CHECK(Holds(cell, size));  // Such a record would keep the folder from opening.
    key.resize(prefix_size);
    AppendCell(cell, key);
    SW_RETURN_IF_ERROR(FromRocks(batch.Put(key, AsText(change.values.subspan(i * size, size)))));
  }
  return absl::OkStatus();
}

absl::Status Version::Write(std::span<const Change> changes, std::string_view token) {
  rocksdb::WriteBatch batch;
  for (const Change& change : changes) SW_RETURN_IF_ERROR(Add(change, batch));

  const MutexLock lock(store_->mutex);
  // It is as if the write had come just before the version was dropped.
  if (state == State::kDropped) return absl::OkStatus();
  CHECK(state == State::kNamed);
  const std::string write = EncodeCount(writes_ + 1);
  SW_RETURN_IF_ERROR(FromRocks(batch.Put(VersionKey(number_, kWritesTag), write)));
  if (!token.empty()) {
    const auto slot = static_cast<int64_t>((writes_ + 1) % kTokensKept);
    SW_RETURN_IF_ERROR(FromRocks(batch.Put(TokenKey(number_, slot), absl::StrCat(write, token))));
  }
  SW_RETURN_IF_ERROR(store_->database.Commit(std::move(batch)));
  ++writes_;
  return absl::OkStatus();
}

}  // namespace sidewarp::server::storage
