// Finds the embedding tables in safetensors and .npy files, and reads them piece by piece.
#ifndef SIDEWARP_TABLE_FILES_H_
#define SIDEWARP_TABLE_FILES_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/table_spec.h"

namespace sidewarp {

// How an exported safetensors file names what it has beside a table's rows.
inline constexpr std::string_view kKeysSuffix = ".keys";
inline constexpr std::string_view kMomentsSuffix = ".moments";
inline constexpr std::string_view kTablesMetadata = "sidewarp.tables";

// Fills `into` from `offset` bytes into some data.
using ByteReader = std::function<absl::Status(size_t offset, std::span<std::byte> into)>;

// A table, and where the parts of its data are. Those that it does not have are null.
struct TableSource {
  TableSpec spec;
  ByteReader keys, rows, moments;

  // Reads the data as a stream has it. REQUIRES: the range lies within StreamBytesOf(spec).
  absl::Status Read(size_t offset, std::span<std::byte> into) const;
};

// Each of `files` is a safetensors file, the JSON index of several, or [TABLE=]FILE.npy.
// docs/table-files.md says which tensors are tables. `packed` is the format of rows that are bytes,
// where the file does not tell. Every error names the file and the cause.
absl::StatusOr<std::vector<TableSource>> OpenTableFiles(std::span<const std::string> files,
                                                        std::optional<RowFormat> packed = {});

}  // namespace sidewarp

#endif  // SIDEWARP_TABLE_FILES_H_
