#include "server/storage/base_file.h"

#include <algorithm>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::storage {
namespace {

constexpr std::string_view kBaseSuffix = ".safetensors";
// Bounds the pages that wait for the disk, which count against a container's memory.
constexpr uint64_t kSyncEveryBytes = uint64_t{256} << 20;
constexpr size_t kReadBytes = size_t{4} << 20;

uint32_t ExtendChecksum(uint32_t crc, std::string_view bytes) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{crc}, bytes));
}

}  // namespace

std::string BaseFileName(int64_t version) {
  return absl::StrCat(kVersionsFolder, "/", version, kBaseSuffix);
}

std::optional<int64_t> VersionOfFile(std::string_view name) {
  int64_t version = 0;
  if (!absl::ConsumeSuffix(&name, kBaseSuffix) || !absl::SimpleAtoi(name, &version) ||
      version < 1 || name != absl::StrCat(version)) {
    return std::nullopt;
  }
  return version;
}

absl::Status BaseWriter::Start(const Directory& directory, int64_t version,
                               std::vector<StoredTable> tables) {
  SW_ASSIGN_OR_RETURN(const std::string header, BaseHeader(tables));
  directory_ = &directory;
  record_.file_bytes = header.size() + BaseDataBytes(tables);
  record_.tables = std::move(tables);
  rocksdb::EnvOptions options;
  options.use_mmap_writes = false;  // A full disk would be a signal.
  SW_RETURN_IF_ERROR(FromRocks(
      directory.env().NewWritableFile(directory.PathOf(BaseFileName(version)), &file_, options)));
  return Append(header);
}

absl::Status BaseWriter::Append(std::string_view bytes) {
  SW_RETURN_IF_ERROR(status_);
  if (bytes.size() > record_.file_bytes - written_) {
    return status_ = absl::InvalidArgumentError("there are more bytes than the tables hold");
  }
  record_.crc32c = ExtendChecksum(record_.crc32c, bytes);
  written_ += bytes.size();
  status_ = FromRocks(file_->Append(bytes));
  if (status_.ok() && written_ - synced_ >= kSyncEveryBytes) {
    status_ = FromRocks(file_->Sync());
    synced_ = written_;
  }
  return status_;
}

absl::StatusOr<BaseRecord> BaseWriter::Finish() {
  SW_RETURN_IF_ERROR(std::exchange(status_, absl::FailedPreconditionError("the load has ended")));
  if (written_ < record_.file_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the tables lack their last ", record_.file_bytes - written_, " bytes"));
  }
  SW_RETURN_IF_ERROR(FromRocks(file_->Sync()));
  SW_RETURN_IF_ERROR(FromRocks(file_->Close()));
  SW_RETURN_IF_ERROR(directory_->Sync(kVersionsFolder));
  return record_;
}

absl::Status ReadBaseFile(const Directory& directory, int64_t version, const BaseRecord& record,
                          absl::FunctionRef<absl::Status(std::span<const std::byte>)> take) {
  const std::string path = directory.PathOf(BaseFileName(version));
  SW_ASSIGN_OR_RETURN(const bool exists, directory.Has(BaseFileName(version)));
  if (!exists) return Damaged(path, "it is missing");
  uint64_t size = 0;
  SW_RETURN_IF_ERROR(FromRocks(directory.env().GetFileSize(path, &size)));
  if (size != record.file_bytes) {
    return Damaged(path, "it has ", size, " bytes, and had ", record.file_bytes);
  }
  std::unique_ptr<rocksdb::SequentialFile> file;
  SW_RETURN_IF_ERROR(FromRocks(directory.env().NewSequentialFile(path, &file, {})));

  std::vector<char> buffer(std::min<uint64_t>(size, kReadBytes));
  uint64_t header_left = size - BaseDataBytes(record.tables);
  uint32_t crc = 0;
  absl::Status taken;
  for (rocksdb::Slice piece; size > 0; size -= piece.size()) {
    SW_RETURN_IF_ERROR(
        FromRocks(file->Read(std::min<uint64_t>(size, buffer.size()), &piece, buffer.data())));
    if (piece.empty()) return Damaged(path, "it shrank while it was read");
    crc = ExtendChecksum(crc, piece.ToStringView());
    const size_t header = std::min<uint64_t>(header_left, piece.size());
    header_left -= header;
    // What the taker refuses may be damage, which only the rest of the file can show.
    if (taken.ok() && header < piece.size()) {
      taken = take(std::as_bytes(std::span(piece.data(), piece.size())).subspan(header));
    }
  }
  return crc == record.crc32c ? taken : Damaged(path, "its checksum is wrong");
}

}  // namespace sidewarp::server::storage
