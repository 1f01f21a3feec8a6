// The data folder as a directory: its lock, its format, and the way to its files.
#ifndef SIDEWARP_SERVER_STORAGE_DIRECTORY_H_
#define SIDEWARP_SERVER_STORAGE_DIRECTORY_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "rocksdb/env.h"

namespace sidewarp::server::storage {

// RESOURCE_EXHAUSTED for lack of room, DATA_LOSS for damage, otherwise INTERNAL.
absl::Status FromRocks(const rocksdb::Status& status);

template <class... Parts>
absl::Status Damaged(std::string_view path, const Parts&... problem) {
  return absl::DataLossError(absl::StrCat(path, " is damaged: ", problem...));
}

// Names are relative to the folder. Thread-safe.
class Directory {
 public:
  // Makes the folder if there is none, checks its format and locks it.
  static absl::StatusOr<std::unique_ptr<Directory>> Open(const std::string& path,
                                                         rocksdb::Env& env);
  ~Directory();

  rocksdb::Env& env() const { return env_; }
  std::string PathOf(std::string_view name) const { return absl::StrCat(path_, "/", name); }

  absl::StatusOr<bool> Has(std::string_view name) const;
  absl::StatusOr<std::vector<std::string>> List(std::string_view subfolder) const;
  absl::StatusOr<std::string> Read(std::string_view name) const;
  // After a crash, the file is there in full or not at all.
  absl::Status Create(std::string_view name, std::string_view contents) const;
  // Makes the names in a subfolder last.
  absl::Status Sync(std::string_view subfolder) const;

 private:
  Directory(std::string path, rocksdb::Env& env) : path_(std::move(path)), env_(env) {}

  absl::Status CheckFormat() const;
  absl::Status CheckUnused() const;
  absl::Status Lock();

  const std::string path_;
  rocksdb::Env& env_;
  rocksdb::FileLock* lock_ = nullptr;
};

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_SERVER_STORAGE_DIRECTORY_H_
