// Writes embedding tables to a safetensors file that OpenTableFiles reads back as they were.
#ifndef SIDEWARP_TABLE_FILE_WRITER_H_
#define SIDEWARP_TABLE_FILE_WRITER_H_

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sidewarp/table_spec.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp {

// Whatever is at the path stays as it is until Finish succeeds.
class TableFileWriter {
 public:
  explicit TableFileWriter(std::string path) : path_(std::move(path)) {}
  TableFileWriter(const TableFileWriter&) = delete;
  TableFileWriter& operator=(const TableFileWriter&) = delete;
  ~TableFileWriter();

  // REQUIRES: the rows are not padded.
  absl::Status Start(std::span<const TableSpec> tables);
  // The next bytes of the tables' data, as a stream has it.
  absl::Status Append(std::span<const std::byte> bytes);
  absl::Status Finish();

 private:
  // What a tensor still lacks.
  struct Gap {
    size_t offset = 0;
    size_t size = 0;
  };

  absl::Status WriteAt(size_t offset, std::span<const std::byte> bytes);

  const std::string path_;
  std::string draft_path_;  // Empty unless there is such a file.
  FileDescriptor draft_;
  std::vector<Gap> gaps_;  // The next is the last.
};

}  // namespace sidewarp

#endif  // SIDEWARP_TABLE_FILE_WRITER_H_
