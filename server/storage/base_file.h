// The safetensors file that holds a version's tables as they were loaded.
#ifndef SIDEWARP_SERVER_STORAGE_BASE_FILE_H_
#define SIDEWARP_SERVER_STORAGE_BASE_FILE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/storage/directory.h"
#include "server/storage/records.h"

namespace sidewarp::server::storage {

inline constexpr std::string_view kVersionsFolder = "versions";

// Within the data folder.
std::string BaseFileName(int64_t version);
// Of a file in kVersionsFolder, if it is a base.
std::optional<int64_t> VersionOfFile(std::string_view name);

class BaseWriter {
 public:
  // `directory` must outlive the writer. After an error the file may exist.
  absl::Status Start(const Directory& directory, int64_t version, std::vector<StoredTable> tables);
  // After an error, all later calls fail too.
  absl::Status Append(std::string_view bytes);
  absl::StatusOr<BaseRecord> Finish();

 private:
  const Directory* directory_ = nullptr;
  std::unique_ptr<rocksdb::WritableFile> file_;
  BaseRecord record_;
  uint64_t written_ = 0;
  uint64_t synced_ = 0;
  absl::Status status_;
};

// Gives the tables' data in pieces, and checks the whole file.
absl::Status ReadBaseFile(const Directory& directory, int64_t version, const BaseRecord& record,
                          absl::FunctionRef<absl::Status(std::span<const std::byte>)> take);

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_SERVER_STORAGE_BASE_FILE_H_
