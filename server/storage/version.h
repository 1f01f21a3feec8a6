// A stored version: its base file, and its records in the database.
#ifndef SIDEWARP_SERVER_STORAGE_VERSION_H_
#define SIDEWARP_SERVER_STORAGE_VERSION_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "server/storage/data_folder.h"
#include "server/storage/database.h"
#include "server/storage/directory.h"
#include "server/storage/records.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server::storage {

// What a folder shares with its versions.
struct Store {
  Store(std::unique_ptr<Directory> opened, Database its_database)
      : directory(std::move(opened)), database(std::move(its_database)) {}

  // Deletes what there is of a version that no model names. What fails is left to the next start.
  void Erase(int64_t version) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  const std::unique_ptr<Directory> directory;
  Mutex mutex;
  Database database ABSL_GUARDED_BY(mutex);
};

class Version final : public StoredVersion {
 public:
  enum class State : uint8_t {
    kNew,      // No model has named it yet. Its file goes when it does.
    kInDoubt,  // Naming it failed, which a crash could yet turn into success.
    kNamed,
    kDropped,
  };

  // One that a model names. REQUIRES: the store's mutex is not held.
  static absl::StatusOr<std::shared_ptr<Version>> Load(const std::shared_ptr<Store>& store,
                                                       int64_t number);
  static absl::StatusOr<std::unique_ptr<VersionWriter>> Start(std::shared_ptr<Store> store,
                                                              int64_t number,
                                                              std::vector<StoredTable> tables,
                                                              std::string shard);

  Version(std::shared_ptr<Store> store, int64_t number)
      : store_(std::move(store)), number_(number) {}
  ~Version() override;

  int64_t number() const override { return number_; }
  const std::vector<StoredTable>& tables() const override { return base_.tables; }
  const std::string& shard() const override { return base_.shard; }
  absl::Status ReadBase(
      absl::FunctionRef<absl::Status(std::span<const std::byte>)> take) const override;
  absl::Status ReadChanges(absl::FunctionRef<absl::Status(const Change&)> take) const override;
  absl::StatusOr<History> ReadHistory() const override;
  absl::Status Write(std::span<const Change> changes, std::string_view token) override;

  const BaseRecord& base() const { return base_; }

  State state = State::kNew;  // Guarded by the store's mutex.

 private:
  class Writer;

  bool Holds(const Cell& cell, size_t value_bytes) const;
  absl::Status Add(const Change& change, rocksdb::WriteBatch& batch) const;

  const std::shared_ptr<Store> store_;
  const int64_t number_;
  BaseRecord base_;
  uint64_t writes_ = 0;  // Guarded by the store's mutex.
};

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_SERVER_STORAGE_VERSION_H_
