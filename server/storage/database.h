// RocksDB, with two more promises: a commit that fails leaves no trace and does not stop later
// ones, and the loss of a commit that succeeded is noticed.
#ifndef SIDEWARP_SERVER_STORAGE_DATABASE_H_
#define SIDEWARP_SERVER_STORAGE_DATABASE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "rocksdb/db.h"
#include "server/storage/directory.h"

namespace sidewarp::server::storage {

// DATA_LOSS for a record whose checksum is right and whose contents are not.
absl::Status BadRecord(const Directory& directory, std::string_view key);

// Not thread-safe.
class Database {
 public:
  using Visitor = absl::FunctionRef<absl::Status(std::string_view key, std::string_view value)>;

  // Only making a new one needs room on the disk. `directory` must outlive the result.
  static absl::StatusOr<Database> Open(const Directory& directory, bool create_if_missing);

  absl::StatusOr<std::optional<std::string>> Get(std::string_view key);
  // Visits the keys that start with `prefix`, in order.
  absl::Status Scan(std::string_view prefix, Visitor visit);

  // REQUIRES: `batch` has only puts and deletions of single keys.
  absl::Status Commit(rocksdb::WriteBatch batch);
  // Whether a commit that failed could come to light after a crash. That takes a disk which stored
  // it, failed to sync it, and has refused everything since.
  bool InDoubt();
  // Deletes the keys from `begin` up to `end`, which nothing may refer to any more: after a failure
  // or a crash, some of them may be left.
  absl::Status Discard(std::string_view begin, std::string_view end);

 private:
  explicit Database(const Directory& directory);

  absl::Status OpenForReading();
  absl::Status OpenForWriting();
  absl::Status CheckNothingIsLost();
  absl::Status TryCommit(rocksdb::WriteBatch& batch);
  absl::StatusOr<rocksdb::WriteBatch> InverseOf(const rocksdb::WriteBatch& batch);
  void Acknowledge();
  void Close();
  absl::Status Explain(const rocksdb::Status& status) const;
  std::string Suspects() const;

  const Directory* directory_;
  rocksdb::Options options_;
  std::unique_ptr<rocksdb::DB> db_;  // Null after a failure, until it is next needed.
  bool writable_ = false;
  uint64_t commits_ = 0;
  // What takes back the last commit, which failed but may have reached the log all the same. If
  // that could not be worked out, no commit can follow.
  absl::StatusOr<rocksdb::WriteBatch> undo_ = rocksdb::WriteBatch();
  std::unique_ptr<rocksdb::RandomRWFile> acknowledged_;
};

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_SERVER_STORAGE_DATABASE_H_
