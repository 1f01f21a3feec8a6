// Reads safetensors files piece by piece, so that a model need not fit in memory.
#ifndef SIDEWARP_SAFETENSORS_H_
#define SIDEWARP_SAFETENSORS_H_

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/dtype.h"
#include "sidewarp/input_file.h"
#include "sidewarp/shape.h"

namespace sidewarp {

class SafetensorsFile {
 public:
  static constexpr size_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

  struct Entry {
    std::string name;
    std::string type_name;
    std::optional<DType> dtype;  // A tensor of another type does no harm unless it is wanted.
    Shape shape;
    size_t size = 0;  // In bytes.
    size_t file_offset = 0;
  };

  // Checks the header against the file. Every error names the file and the cause.
  static absl::StatusOr<SafetensorsFile> Open(const std::string& path);

  // In the order of their data.
  const std::vector<Entry>& tensors() const { return tensors_; }
  const absl::flat_hash_map<std::string, std::string>& metadata() const { return metadata_; }

  // Fills `into` from `offset` bytes into the tensor. May be called from any thread.
  absl::Status Read(const Entry& tensor, size_t offset, std::span<std::byte> into) const;

  absl::Status Error(std::string_view problem) const { return file_.Error(problem); }

 private:
  explicit SafetensorsFile(InputFile file) : file_(std::move(file)) {}
  absl::Status ReadHeader();

  InputFile file_;
  std::vector<Entry> tensors_;
  absl::flat_hash_map<std::string, std::string> metadata_;
};

// Whether Open failed on a file that is neither safetensors nor anything else that it recognises.
bool IsUnknownKindOfFile(const absl::Status& status);

// As a header spells it.
std::string_view SafetensorsName(DType dtype);

}  // namespace sidewarp

#endif  // SIDEWARP_SAFETENSORS_H_
