#include "server/storage/data_folder.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/log/check.h"
#include "server/storage/base_file.h"
#include "server/storage/version.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::storage {
namespace {

std::vector<Version*> VersionsOf(const StoredModel& model) {
  std::vector<Version*> versions;
  for (StoredVersion* version : {model.serving.get(), model.previous.get()}) {
    if (version != nullptr) versions.push_back(static_cast<Version*>(version));
  }
  return versions;
}

class Folder final : public DataFolder {
 public:
  explicit Folder(std::shared_ptr<Store> store) : store_(std::move(store)) {}

  absl::Status Load() {
    SW_ASSIGN_OR_RETURN(const auto records, ReadRecords());
    for (const auto& [name, record] : records) {
      StoredModel& model = models_[name] = {.name = name, .device = record.device};
      SW_ASSIGN_OR_RETURN(model.serving, Version::Load(store_, record.serving));
      if (record.previous == 0) continue;
      SW_ASSIGN_OR_RETURN(model.previous, Version::Load(store_, record.previous));
    }
    return EraseLeftovers();
  }

  std::vector<StoredModel> Models() const override {
    const MutexLock lock(store_->mutex);
    std::vector<StoredModel> models;
    models.reserve(models_.size());
    for (const auto& [name, model] : models_) models.push_back(model);
    return models;
  }

  int64_t LastVersion() const override {
    const MutexLock lock(store_->mutex);
    return static_cast<int64_t>(last_version_);
  }

  absl::StatusOr<std::unique_ptr<VersionWriter>> StartVersion(int64_t number,
                                                              std::vector<StoredTable> tables,
                                                              std::string shard) override {
    CHECK_GT(number, last_version_at_opening_);
    return Version::Start(store_, number, std::move(tables), std::move(shard));
  }

  absl::Status SetModel(StoredModel model) override {
    CHECK(model.serving != nullptr);
    const ModelRecord record = {.device = model.device,
                                .serving = model.serving->number(),
                                .previous = model.previous ? model.previous->number() : 0};
    rocksdb::WriteBatch batch;
    SW_RETURN_IF_ERROR(
        FromRocks(batch.Put(absl::StrCat(kModelPrefix, model.name), EncodeModel(record))));

    const MutexLock lock(store_->mutex);
    const std::vector<Version*> versions = VersionsOf(model);
    uint64_t last_version = last_version_;
    for (Version* version : versions) {
      CHECK(version->state != Version::State::kDropped);
      if (version->state == Version::State::kNamed) continue;
      last_version = std::max<uint64_t>(last_version, version->number());
      SW_RETURN_IF_ERROR(FromRocks(
          batch.Put(VersionKey(version->number(), kBaseTag), EncodeBase(version->base()))));
    }
    SW_RETURN_IF_ERROR(FromRocks(batch.Put(kLastVersionKey, EncodeCount(last_version))));
    if (absl::Status status = store_->database.Commit(std::move(batch)); !status.ok()) {
      for (Version* version : versions) {
        if (version->state == Version::State::kNew && store_->database.InDoubt()) {
          version->state = Version::State::kInDoubt;
        }
      }
      return status;
    }

    last_version_ = last_version;
    for (Version* version : versions) version->state = Version::State::kNamed;
    StoredModel& entry = models_[model.name];
    DropVersions(entry, versions);
    entry = std::move(model);
    return absl::OkStatus();
  }

  absl::Status RemoveModel(std::string_view name) override {
    const MutexLock lock(store_->mutex);
    const auto entry = models_.find(name);
    if (entry == models_.end()) return absl::OkStatus();
    rocksdb::WriteBatch batch;
    SW_RETURN_IF_ERROR(FromRocks(batch.Delete(absl::StrCat(kModelPrefix, name))));
    SW_RETURN_IF_ERROR(store_->database.Commit(std::move(batch)));
    DropVersions(entry->second, /*kept=*/{});
    models_.erase(entry);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::map<std::string, ModelRecord>> ReadRecords() {
    const MutexLock lock(store_->mutex);
    Database& database = store_->database;
    SW_ASSIGN_OR_RETURN(const std::optional<std::string> last, database.Get(kLastVersionKey));
    if (last && !DecodeCount(*last, last_version_))
      return BadRecord(*store_->directory, kLastVersionKey);
    last_version_at_opening_ = static_cast<int64_t>(last_version_);

    std::map<std::string, ModelRecord> records;
    SW_RETURN_IF_ERROR(
        database.Scan(kModelPrefix, [&](std::string_view key, std::string_view value) {
          const std::optional<ModelRecord> record = DecodeModel(value);
          if (!record) return BadRecord(*store_->directory, key);
          records.emplace(key.substr(kModelPrefix.size()), *record);
          return absl::OkStatus();
        }));
    return records;
  }

  // Of loads and deletions that a crash cut short.
  absl::Status EraseLeftovers() {
    std::set<int64_t> named;
    for (const auto& [name, model] : models_) {
      for (const Version* version : VersionsOf(model)) named.insert(version->number());
    }
    SW_ASSIGN_OR_RETURN(const std::vector<std::string> files,
                        store_->directory->List(kVersionsFolder));
    const MutexLock lock(store_->mutex);
    for (const std::string& file : files) {
      const std::optional<int64_t> number = VersionOfFile(file);
      if (number && !named.contains(*number)) store_->Erase(*number);
    }
    return absl::OkStatus();
  }

  void DropVersions(const StoredModel& model, const std::vector<Version*>& kept)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(store_->mutex) {
    for (Version* version : VersionsOf(model)) {
      if (std::ranges::count(kept, version) > 0) continue;
      version->state = Version::State::kDropped;
      store_->Erase(version->number());
    }
  }

  const std::shared_ptr<Store> store_;
  int64_t last_version_at_opening_ = 0;
  // Once Load has returned, the store's mutex guards these.
  std::map<std::string, StoredModel, std::less<>> models_;
  uint64_t last_version_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DataFolder>> DataFolder::Open(const std::string& path,
                                                             rocksdb::Env* env) {
  SW_ASSIGN_OR_RETURN(std::unique_ptr<Directory> directory,
                      Directory::Open(path, env != nullptr ? *env : *rocksdb::Env::Default()));
  // The subfolder is made last, so a database that is missing beside it has been lost.
  SW_ASSIGN_OR_RETURN(const bool complete, directory->Has(kVersionsFolder));
  SW_ASSIGN_OR_RETURN(Database database, Database::Open(*directory, !complete));
  if (!complete) {
    SW_RETURN_IF_ERROR(directory->Sync("."));
    SW_RETURN_IF_ERROR(FromRocks(directory->env().CreateDir(directory->PathOf(kVersionsFolder))));
    SW_RETURN_IF_ERROR(directory->Sync("."));
  }
  auto folder =
      std::make_unique<Folder>(std::make_shared<Store>(std::move(directory), std::move(database)));
  SW_RETURN_IF_ERROR(folder->Load());
  return folder;
}

}  // namespace sidewarp::server::storage
