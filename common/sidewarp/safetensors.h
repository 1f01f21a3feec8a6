// Reads safetensors files piece by piece, so that a model need not fit in memory.
#ifndef SIDEWARP_SAFETENSORS_H_
#define SIDEWARP_SAFETENSORS_H_

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/dtype.h"
#include "sidewarp/input_file.h"
#include "sidewarp/shape.h"

namespace sidewarp {

class SafetensorsFile {
 public:
  struct Entry {
    std::string name;
    DType dtype = DType::kFloat32;
    Shape shape;
    size_t size = 0;  // In bytes.
    size_t file_offset = 0;
  };

  // Checks the header against the file. Every error names the file and the cause.
  static absl::StatusOr<SafetensorsFile> Open(const std::string& path);

  // The tensors whose type is a DType, in the order of their data.
  const std::vector<Entry>& tensors() const { return tensors_; }

  // Fills `into` from `offset` bytes into the tensor. May be called from any thread.
  absl::Status Read(const Entry& tensor, size_t offset, std::span<std::byte> into) const;

 private:
  friend absl::StatusOr<std::vector<Entry>> EmbeddingTables(const SafetensorsFile& file);

  // A tensor of another type, which does no harm unless it is wanted.
  struct Unsupported {
    std::string name;
    std::string dtype;
    Shape shape;
  };

  explicit SafetensorsFile(InputFile file) : file_(std::move(file)) {}
  absl::Status ReadHeader();

  InputFile file_;
  std::vector<Entry> tensors_;
  std::vector<Unsupported> unsupported_;
};

// The tensors with two axes and of type float32, float16 or bfloat16, named as tables: TorchRec's
// "embedding_bags.<table>.weight", under any prefix, becomes "<table>". It is an error if there is
// none, or if something that looks like a table cannot be served.
absl::StatusOr<std::vector<SafetensorsFile::Entry>> EmbeddingTables(const SafetensorsFile& file);

}  // namespace sidewarp

#endif  // SIDEWARP_SAFETENSORS_H_
