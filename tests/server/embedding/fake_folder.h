// A data folder that keeps nothing, and that a test can stall and fill.
#ifndef SIDEWARP_TESTS_SERVER_EMBEDDING_FAKE_FOLDER_H_
#define SIDEWARP_TESTS_SERVER_EMBEDDING_FAKE_FOLDER_H_

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "server/storage/data_folder.h"

namespace sidewarp::server::storage {

struct FakeDisk {
  absl::Status Use() {
    ++uses;
    stalled.wait(true);
    return full ? absl::ResourceExhaustedError("the disk is full") : absl::OkStatus();
  }
  void Release() {
    stalled = false;
    stalled.notify_all();
  }

  std::atomic<bool> full = false;
  std::atomic<bool> stalled = false;
  std::atomic<int> uses = 0;
};

class FakeFolder final : public DataFolder {
 public:
  explicit FakeFolder(FakeDisk& disk) : disk_(disk) {}

  std::vector<StoredModel> Models() const override { return {}; }
  int64_t LastVersion() const override { return 0; }
  absl::StatusOr<std::unique_ptr<VersionWriter>> StartVersion(int64_t, std::vector<StoredTable>,
                                                              std::string) override {
    return std::make_unique<Writer>(disk_);
  }
  absl::Status SetModel(StoredModel) override { return disk_.Use(); }
  absl::Status RemoveModel(std::string_view) override { return disk_.Use(); }

 private:
  struct Version final : StoredVersion {
    explicit Version(FakeDisk& disk) : disk(disk) {}

    absl::Status Write(std::span<const Change>, std::string_view) override { return disk.Use(); }

    int64_t number() const override { return 0; }
    const std::vector<StoredTable>& tables() const override { return no_tables; }
    const std::string& shard() const override { return no_shard; }
    absl::Status ReadBase(
        absl::FunctionRef<absl::Status(std::span<const std::byte>)>) const override {
      return unread;
    }
    absl::Status ReadChanges(absl::FunctionRef<absl::Status(const Change&)>) const override {
      return unread;
    }
    absl::StatusOr<History> ReadHistory() const override { return unread; }

    FakeDisk& disk;
    const std::vector<StoredTable> no_tables;
    const std::string no_shard;
    const absl::Status unread = absl::UnimplementedError("it keeps nothing");
  };

  struct Writer final : VersionWriter {
    explicit Writer(FakeDisk& disk) : disk(disk) {}

    absl::Status Append(std::span<const std::byte>) override { return absl::OkStatus(); }
    absl::StatusOr<std::shared_ptr<StoredVersion>> Finish() override {
      return std::make_shared<Version>(disk);
    }

    FakeDisk& disk;
  };

  FakeDisk& disk_;
};

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_TESTS_SERVER_EMBEDDING_FAKE_FOLDER_H_
