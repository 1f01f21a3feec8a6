#include "tests/server/storage/failing_disk.h"

#include <algorithm>
#include <string>
#include <utility>

#include "rocksdb/file_system.h"

namespace sidewarp::server::storage {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

// Takes up to `wanted` from `stock`, and returns how much that was.
int64_t Take(std::atomic<int64_t>& stock, int64_t wanted) {
  int64_t had = stock;
  while (!stock.compare_exchange_weak(had, had - std::min(had, wanted))) {
  }
  return std::min(had, wanted);
}

class FailingFile final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  FailingFile(std::unique_ptr<FSWritableFile> file, FailingDisk& disk)
      : FSWritableFileOwnerWrapper(std::move(file)), disk_(disk) {}

  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  IODebugContext* debug) override {
    const size_t fitting = Take(disk_.room, static_cast<int64_t>(data.size()));
    IOStatus status = target()->Append({data.data(), fitting}, options, debug);
    if (fitting == data.size()) return status;
    status = IOStatus::NoSpace("While appending to file");
    status.SetRetryable(true);  // As RocksDB's own file system does.
    return status;
  }
  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  const rocksdb::DataVerificationInfo&, IODebugContext* debug) override {
    return Append(data, options, debug);
  }
  // A sync that succeeds matters only to a power cut, and is slow.
  IOStatus Sync(const IOOptions&, IODebugContext*) override {
    return Take(disk_.failing_syncs, 1) == 0 ? IOStatus::OK() : IOStatus::IOError("While syncing");
  }
  IOStatus Fsync(const IOOptions& options, IODebugContext* debug) override {
    return Sync(options, debug);
  }

 private:
  FailingDisk& disk_;
};

class FailingFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  explicit FailingFileSystem(FailingDisk& disk)
      : FileSystemWrapper(FileSystem::Default()), disk_(disk) {}

  const char* Name() const override { return "FailingFileSystem"; }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file,
                           IODebugContext* debug) override {
    IOStatus status = target()->NewWritableFile(path, options, file, debug);
    if (status.ok()) *file = std::make_unique<FailingFile>(std::move(*file), disk_);
    return status;
  }

 private:
  FailingDisk& disk_;
};

}  // namespace

FailingDisk::FailingDisk()
    : env_(rocksdb::NewCompositeEnv(std::make_shared<FailingFileSystem>(*this))) {}

}  // namespace sidewarp::server::storage
