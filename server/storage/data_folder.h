// Keeps models across restarts. docs/data-folder.md has the format.
//
// All calls block, and all but a VersionWriter's are thread-safe. What a call has answered with OK
// is on disk. A call that fails has changed nothing, and may be tried again. A full disk is
// RESOURCE_EXHAUSTED, and damage is DATA_LOSS with the name of the file.
#ifndef SIDEWARP_SERVER_STORAGE_DATA_FOLDER_H_
#define SIDEWARP_SERVER_STORAGE_DATA_FOLDER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/storage/tables.h"

namespace rocksdb {
class Env;
}  // namespace rocksdb

namespace sidewarp::server::storage {

// One load of a model, and the writes that followed. It is deleted from disk when its model stops
// naming it, and can then no longer be read.
class StoredVersion {
 public:
  // How many of the latest writes' tokens are kept.
  static constexpr int64_t kTokensKept = 65'536;

  struct History {
    int64_t writes = 0;
    std::vector<std::string> tokens;  // Of the latest writes that had one, oldest first.
  };

  virtual ~StoredVersion() = default;

  virtual int64_t number() const = 0;
  virtual const std::vector<StoredTable>& tables() const = 0;
  virtual const std::string& shard() const = 0;  // As StartVersion got it.

  // Gives the bytes that the VersionWriter got, in pieces of a few megabytes cut anywhere. They are
  // known to be undamaged only when this has returned OK.
  virtual absl::Status ReadBase(
      absl::FunctionRef<absl::Status(std::span<const std::byte>)> take) const = 0;
  // Gives the latest value of all that has changed since, in pieces of a few megabytes, ordered by
  // table, column and row. `take` must not write to the folder.
  virtual absl::Status ReadChanges(absl::FunctionRef<absl::Status(const Change&)> take) const = 0;
  virtual absl::StatusOr<History> ReadHistory() const = 0;

  // Stores one more write, whole or not at all. `token` may be empty. A deleted version accepts
  // writes and forgets them. REQUIRES: SetModel has named it, and the rows lie within their tables.
  virtual absl::Status Write(std::span<const Change> changes, std::string_view token) = 0;
};

// Writes a version's base as it streams in. Dropping it unfinished deletes what it wrote.
class VersionWriter {
 public:
  virtual ~VersionWriter() = default;

  // The next bytes: for each table its keys if it is keyed, its rows, and its moments if it has
  // them.
  virtual absl::Status Append(std::span<const std::byte> bytes) = 0;
  // The result outlasts a restart only once SetModel has named it.
  virtual absl::StatusOr<std::shared_ptr<StoredVersion>> Finish() = 0;
};

struct StoredModel {
  std::string name;
  std::string device;  // The one that its load asked for, or empty.
  std::shared_ptr<StoredVersion> serving;
  std::shared_ptr<StoredVersion> previous;  // May be null.
};

// It holds the folder's lock until it and all that it has handed out are gone.
class DataFolder {
 public:
  // Makes the folder if there is none. FAILED_PRECONDITION if it is in use, is of a later format or
  // holds other things. Files are reached through `env`, by default the real one.
  static absl::StatusOr<std::unique_ptr<DataFolder>> Open(const std::string& path,
                                                          rocksdb::Env* env = nullptr);

  virtual ~DataFolder() = default;

  virtual std::vector<StoredModel> Models() const = 0;  // By name.
  // The highest number that a model's version has ever had here, or 0.
  virtual int64_t LastVersion() const = 0;

  // REQUIRES: `number` is above the LastVersion at opening, and has not been given since.
  virtual absl::StatusOr<std::unique_ptr<VersionWriter>> StartVersion(
      int64_t number, std::vector<StoredTable> tables, std::string shard) = 0;

  // Adds or replaces a model at one stroke: the end of a load, a rollback, or the dropping of a
  // previous version. REQUIRES: its versions come from this folder and belong to no other model.
  virtual absl::Status SetModel(StoredModel model) = 0;
  virtual absl::Status RemoveModel(std::string_view name) = 0;
};

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_SERVER_STORAGE_DATA_FOLDER_H_
