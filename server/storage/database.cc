#include "server/storage/database.h"

#include <cstdarg>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "rocksdb/convenience.h"
#include "rocksdb/merge_operator.h"
#include "server/storage/records.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::storage {
namespace {

constexpr std::string_view kDatabaseFolder = "db";
constexpr std::string_view kAcknowledgedFile = "ACKNOWLEDGED";

// RocksDB's own log would be a file that grows, and all that matters comes back as a status.
class SilentLogger final : public rocksdb::Logger {
 public:
  SilentLogger() : Logger(rocksdb::InfoLogLevel::HEADER_LEVEL) {}
  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

class KeyCollector final : public rocksdb::WriteBatch::Handler {
 public:
  void Put(const rocksdb::Slice& key, const rocksdb::Slice&) override { Delete(key); }
  void Merge(const rocksdb::Slice& key, const rocksdb::Slice&) override { Delete(key); }
  void Delete(const rocksdb::Slice& key) override { keys.push_back(key.ToStringView()); }

  std::vector<std::string_view> keys;
};

rocksdb::WriteOptions Synced() {
  rocksdb::WriteOptions options;
  options.sync = true;
  return options;
}

std::string AcknowledgedBytes(uint64_t commits) {
  const std::string count = EncodeCount(commits);
  return count + EncodeCount(static_cast<uint32_t>(absl::ComputeCrc32c(count)));
}

}  // namespace

Database::Database(const Directory& directory) : directory_(&directory) {
  options_.env = &directory.env();
  options_.info_log = std::make_shared<SilentLogger>();
  // The default would take damage within the log for its end.
  options_.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options_.compression = rocksdb::kNoCompression;  // Weights hardly compress.
  options_.allow_fallocate = false;
  options_.max_open_files = 256;
  options_.max_bgerror_resume_count = 0;  // We reopen it instead.
  CHECK(rocksdb::MergeOperator::CreateFromString({}, "uint64add", &options_.merge_operator).ok());
}

absl::StatusOr<Database> Database::Open(const Directory& directory, bool create_if_missing) {
  Database database(directory);
  if (create_if_missing) {
    database.options_.create_if_missing = true;
    SW_RETURN_IF_ERROR(database.OpenForWriting());
    database.options_.create_if_missing = false;
  }
  SW_RETURN_IF_ERROR(database.CheckNothingIsLost());
  return database;
}

absl::Status Database::OpenForReading() {
  if (db_ != nullptr) return absl::OkStatus();
  return Explain(rocksdb::DB::OpenForReadOnly(options_, directory_->PathOf(kDatabaseFolder), &db_));
}

absl::Status Database::OpenForWriting() {
  if (writable_) return absl::OkStatus();
  SW_RETURN_IF_ERROR(undo_.status());
  Close();
  rocksdb::Status status = rocksdb::DB::Open(options_, directory_->PathOf(kDatabaseFolder), &db_);
  if (status.ok() && undo_->Count() > 0) status = db_->Write(Synced(), &*undo_);
  if (!status.ok()) {
    Close();
    return Explain(status);
  }
  undo_ = rocksdb::WriteBatch();
  writable_ = true;
  return absl::OkStatus();
}

void Database::Close() {
  db_.reset();
  writable_ = false;
}

// RocksDB cannot tell a log that was cut short from one whose last write was. So the database adds
// up its commits, and a file beside it says how many there must be at least.
absl::Status Database::CheckNothingIsLost() {
  SW_ASSIGN_OR_RETURN(const std::optional<std::string> sum, Get(kCommitsKey));
  if (sum && !DecodeCount(*sum, commits_)) return BadRecord(*directory_, kCommitsKey);

  SW_ASSIGN_OR_RETURN(const bool noted, directory_->Has(kAcknowledgedFile));
  if (!noted) return absl::OkStatus();
  const std::string path = directory_->PathOf(kAcknowledgedFile);
  SW_ASSIGN_OR_RETURN(const std::string bytes, directory_->Read(kAcknowledgedFile));
  uint64_t acknowledged = 0;
  if (!DecodeCount(bytes.substr(0, sizeof(acknowledged)), acknowledged) ||
      bytes != AcknowledgedBytes(acknowledged)) {
    return Damaged(path, "its checksum is wrong; it holds no data, and may be deleted");
  }
  if (commits_ >= acknowledged) return absl::OkStatus();
  return Damaged(Suspects(), "the database has ", commits_, " of the ", acknowledged,
                 " changes that were acknowledged; restore the folder from a copy");
}

absl::StatusOr<std::optional<std::string>> Database::Get(std::string_view key) {
  SW_RETURN_IF_ERROR(OpenForReading());
  std::string value;
  const rocksdb::Status status = db_->Get({}, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  SW_RETURN_IF_ERROR(Explain(status));
  return value;
}

absl::Status Database::Scan(std::string_view prefix, Visitor visit) {
  SW_RETURN_IF_ERROR(OpenForReading());
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  const std::unique_ptr<rocksdb::Iterator> at(db_->NewIterator(options));
  for (at->Seek(prefix); at->Valid() && at->key().starts_with(prefix); at->Next()) {
    SW_RETURN_IF_ERROR(visit(at->key().ToStringView(), at->value().ToStringView()));
  }
  return Explain(at->status());
}

absl::Status Database::Commit(rocksdb::WriteBatch batch) {
  SW_RETURN_IF_ERROR(Explain(batch.Merge(kCommitsKey, EncodeCount(1))));
  SW_RETURN_IF_ERROR(OpenForWriting());
  if (absl::Status failure = TryCommit(batch); !failure.ok()) {
    // RocksDB refuses all writes after one error, perhaps of a flush long ago. Reopening it at once
    // also takes this one back before a crash could make it last.
    if (!OpenForWriting().ok()) return failure;
    if (absl::Status again = TryCommit(batch); !again.ok()) {
      OpenForWriting().IgnoreError();
      return again;
    }
  }
  ++commits_;
  Acknowledge();
  return absl::OkStatus();
}

bool Database::InDoubt() {
  if (undo_.ok() && undo_->Count() == 0) return false;
  const absl::StatusOr<std::optional<std::string>> sum = Get(kCommitsKey);
  return !sum.ok() || sum->value_or(EncodeCount(0)) != EncodeCount(commits_);
}

absl::Status Database::TryCommit(rocksdb::WriteBatch& batch) {
  const rocksdb::Status status = db_->Write(Synced(), &batch);
  if (status.ok()) return absl::OkStatus();
  undo_ = InverseOf(batch);  // Reads do not see a write whose log failed.
  Close();
  return Explain(status);
}

absl::StatusOr<rocksdb::WriteBatch> Database::InverseOf(const rocksdb::WriteBatch& batch) {
  KeyCollector collector;
  SW_RETURN_IF_ERROR(Explain(batch.Iterate(&collector)));
  rocksdb::WriteBatch inverse;
  for (const std::string_view key : collector.keys) {
    SW_ASSIGN_OR_RETURN(const std::optional<std::string> old, Get(key));
    SW_RETURN_IF_ERROR(Explain(old ? inverse.Put(key, *old) : inverse.Delete(key)));
  }
  return inverse;
}

// The count is a lower bound, so it need not be synced, and failing to raise it loses no data.
void Database::Acknowledge() {
  const std::string bytes = AcknowledgedBytes(commits_);
  absl::Status status;
  if (acknowledged_ != nullptr) {
    status = FromRocks(acknowledged_->Write(0, bytes));
  } else if (status = directory_->Create(kAcknowledgedFile, bytes); status.ok()) {
    status = FromRocks(directory_->env().NewRandomRWFile(directory_->PathOf(kAcknowledgedFile),
                                                         &acknowledged_, {}));
  }
  if (!status.ok()) LOG_EVERY_N_SEC(WARNING, 60) << status.message();
}

absl::Status Database::Discard(std::string_view begin, std::string_view end) {
  SW_RETURN_IF_ERROR(OpenForWriting());
  const rocksdb::Slice from = begin;
  const rocksdb::Slice to = end;
  // This gives most of the room back at once. The rest waits for a compaction.
  SW_RETURN_IF_ERROR(Explain(rocksdb::DeleteFilesInRange(db_.get(), db_->DefaultColumnFamily(),
                                                         &from, &to, /*include_end=*/false)));
  return Explain(db_->DeleteRange(Synced(), db_->DefaultColumnFamily(), from, to));
}

absl::Status BadRecord(const Directory& directory, std::string_view key) {
  return Damaged(directory.PathOf(kDatabaseFolder), "the record with the key 0x",
                 absl::BytesToHexString(key), " is missing or malformed");
}

absl::Status Database::Explain(const rocksdb::Status& status) const {
  if (!status.IsCorruption() && !status.IsPathNotFound() && !status.IsNotFound()) {
    return FromRocks(status);
  }
  // RocksDB does not always name the file, and blames its manifest for some damage to tables.
  const std::string text = status.ToString();
  const bool named = absl::StrContains(text, ".sst") || absl::StrContains(text, "CURRENT");
  return Damaged(named ? directory_->PathOf(kDatabaseFolder) : Suspects(), text);
}

// The tables that fail their checksums, and the files that RocksDB appends to, which cannot be
// checked alone.
std::string Database::Suspects() const {
  const std::string folder = directory_->PathOf(kDatabaseFolder);
  std::vector<std::string> paths;
  for (const std::string& name :
       directory_->List(kDatabaseFolder).value_or(std::vector<std::string>())) {
    const std::string path = absl::StrCat(folder, "/", name);
    if (name.ends_with(".sst") && !rocksdb::VerifySstFileChecksum(options_, {}, path).ok()) {
      paths.insert(paths.begin(), path);
    } else if (name.ends_with(".log") || name.starts_with("MANIFEST-")) {
      paths.push_back(path);
    }
  }
  return paths.empty() ? folder : absl::StrJoin(paths, " or ");
}

}  // namespace sidewarp::server::storage
