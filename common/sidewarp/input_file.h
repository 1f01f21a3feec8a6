// A regular file that is read at given offsets, with errors that name it.
#ifndef SIDEWARP_INPUT_FILE_H_
#define SIDEWARP_INPUT_FILE_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp {

class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  size_t size() const { return size_; }

  // Both may be called from any thread. ReadUpTo stops at the end of the file.
  absl::Status Read(size_t offset, std::span<std::byte> into) const;
  absl::StatusOr<std::string> ReadUpTo(size_t offset, size_t size) const;

  // INVALID_ARGUMENT, as in "tables.safetensors: <problem>".
  absl::Status Error(std::string_view problem) const;

 private:
  InputFile() = default;

  std::string path_;
  FileDescriptor fd_;
  size_t size_ = 0;
};

}  // namespace sidewarp

#endif  // SIDEWARP_INPUT_FILE_H_
