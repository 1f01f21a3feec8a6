#include "sidewarp/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  InputFile file;
  file.path_ = path;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  file.fd_ = FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info = {};
  if (!file.fd_.valid() || fstat(file.fd_.get(), &info) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  if (S_ISDIR(info.st_mode)) return file.Error("is a directory; name a file in it");
  if (!S_ISREG(info.st_mode)) return file.Error("is not a regular file; save it to one first");
  file.size_ = static_cast<size_t>(info.st_size);
  if (file.size_ == 0) return file.Error("is empty");
  return file;
}

absl::Status InputFile::Read(size_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(fd_.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, path_);
    if (count == 0) return Error(absl::StrCat("was truncated to ", offset, " bytes while in use"));
    offset += count;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::ReadUpTo(size_t offset, size_t size) const {
  std::string bytes(std::min(size, size_ - std::min(offset, size_)), '\0');
  SW_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

absl::Status InputFile::Error(std::string_view problem) const {
  return absl::InvalidArgumentError(absl::StrCat(path_, ": ", problem));
}

}  // namespace sidewarp
