#include "server/storage/directory.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/memory/memory.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::storage {
namespace {

constexpr int kFormat = 1;
constexpr std::string_view kFormatFile = "FORMAT";
constexpr std::string_view kFormatPrefix = "sidewarp data folder, format ";
constexpr std::string_view kLockFile = "LOCK";
constexpr std::string_view kUnfinishedSuffix = ".new";

// RocksDB passes most values of errno on as text alone.
bool Mentions(const rocksdb::Status& status, int error) {
  return absl::StrContains(status.ToString(), std::generic_category().message(error));
}

}  // namespace

absl::Status FromRocks(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (status.IsNoSpace() || Mentions(status, ENOSPC) || Mentions(status, EDQUOT) ||
      Mentions(status, EFBIG)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the data folder's disk has no room (", status.ToString(), ")"));
  }
  if (status.IsCorruption()) return Damaged("the data folder", status.ToString());
  return absl::InternalError(absl::StrCat("the data folder failed: ", status.ToString()));
}

absl::StatusOr<std::unique_ptr<Directory>> Directory::Open(const std::string& path,
                                                           rocksdb::Env& env) {
  std::error_code error;
  const bool made = std::filesystem::create_directories(path, error);
  if (error) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot make the data folder ", path, ": ", error.message()));
  }
  // RocksDB would say that a folder which cannot be read is not found.
  if (faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK | X_OK, AT_EACCESS) != 0) {
    const std::string reason = std::generic_category().message(errno);
    return absl::FailedPreconditionError(
        absl::StrCat("user ", geteuid(), " cannot read and write ", path, " (", reason,
                     "); change its owner or its mode, or name another folder"));
  }
  auto directory = absl::WrapUnique(new Directory(path, env));
  if (made) SW_RETURN_IF_ERROR(directory->Sync(".."));

  // Nothing is written to a folder that is not ours, not even a lock.
  SW_ASSIGN_OR_RETURN(const bool used, directory->Has(kFormatFile));
  SW_RETURN_IF_ERROR(used ? directory->CheckFormat() : directory->CheckUnused());
  SW_RETURN_IF_ERROR(directory->Lock());
  if (!used) {
    SW_RETURN_IF_ERROR(directory->Create(kFormatFile, absl::StrCat(kFormatPrefix, kFormat, "\n")));
  }
  return directory;
}

Directory::~Directory() {
  if (lock_ != nullptr) env_.UnlockFile(lock_).PermitUncheckedError();
}

absl::Status Directory::CheckFormat() const {
  SW_ASSIGN_OR_RETURN(const std::string contents, Read(kFormatFile));
  std::string_view text = contents;
  int format = 0;
  if (!absl::ConsumePrefix(&text, kFormatPrefix) || !absl::ConsumeSuffix(&text, "\n") ||
      !absl::SimpleAtoi(text, &format) || format < 1) {
    return Damaged(PathOf(kFormatFile), "it must be the line \"", kFormatPrefix, "N\"");
  }
  if (format <= kFormat) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(PathOf(kFormatFile), " says format ", format, ", and this release reads up to ",
                   kFormat, "; use the release that wrote it, or a later one"));
}

absl::Status Directory::CheckUnused() const {
  SW_ASSIGN_OR_RETURN(const std::vector<std::string> names, List("."));
  for (const std::string& name : names) {
    // The root of a fresh volume has a lost+found.
    if (name == "lost+found" || name == kLockFile ||
        name == absl::StrCat(kFormatFile, kUnfinishedSuffix)) {
      continue;
    }
    return absl::FailedPreconditionError(absl::StrCat(path_, " holds ", name, " but no file ",
                                                      kFormatFile,
                                                      "; a data folder must be empty at first"));
  }
  return absl::OkStatus();
}

absl::Status Directory::Lock() {
  const rocksdb::Status status = env_.LockFile(PathOf(kLockFile), &lock_);
  if (status.ok()) return absl::OkStatus();
  const bool held = Mentions(status, EAGAIN) || Mentions(status, ENOLCK);
  return absl::FailedPreconditionError(absl::StrCat(
      "the data folder ", path_, held ? " is in use by another server" : " cannot be locked", " (",
      status.ToString(), ")"));
}

absl::StatusOr<bool> Directory::Has(std::string_view name) const {
  const rocksdb::Status status = env_.FileExists(PathOf(name));
  if (status.ok() || status.IsNotFound()) return status.ok();
  return FromRocks(status);
}

absl::StatusOr<std::vector<std::string>> Directory::List(std::string_view subfolder) const {
  std::vector<std::string> names;
  SW_RETURN_IF_ERROR(FromRocks(env_.GetChildren(PathOf(subfolder), &names)));
  return names;
}

absl::StatusOr<std::string> Directory::Read(std::string_view name) const {
  std::string contents;
  SW_RETURN_IF_ERROR(FromRocks(rocksdb::ReadFileToString(&env_, PathOf(name), &contents)));
  return contents;
}

absl::Status Directory::Create(std::string_view name, std::string_view contents) const {
  const std::string unfinished = absl::StrCat(PathOf(name), kUnfinishedSuffix);
  SW_RETURN_IF_ERROR(
      FromRocks(rocksdb::WriteStringToFile(&env_, contents, unfinished, /*should_sync=*/true)));
  SW_RETURN_IF_ERROR(FromRocks(env_.RenameFile(unfinished, PathOf(name))));
  return Sync(".");
}

absl::Status Directory::Sync(std::string_view subfolder) const {
  std::unique_ptr<rocksdb::Directory> folder;
  SW_RETURN_IF_ERROR(FromRocks(env_.NewDirectory(PathOf(subfolder), &folder)));
  return FromRocks(folder->Fsync());
}

}  // namespace sidewarp::server::storage
