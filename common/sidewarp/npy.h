// NumPy's .npy files.
#ifndef SIDEWARP_NPY_H_
#define SIDEWARP_NPY_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/dtype.h"
#include "sidewarp/input_file.h"
#include "sidewarp/shape.h"

namespace sidewarp {

// What a file's header says.
struct NpyHeader {
  char kind = 0;     // 'f', 'i', 'u' or 'b'.
  size_t width = 0;  // Of an element in the file.
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
  size_t data_offset = 0;
};

// Reads versions 1 to 3, piece by piece. float64 is narrowed to float32, and integers other than
// int32 are widened to int64. Every error names the file and the cause.
class NpyFile {
 public:
  // With `keep_bytes`, uint8 stays as it is.
  static absl::StatusOr<NpyFile> Open(const std::string& path, bool keep_bytes = false);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return header_.shape; }

  // A range of the first axis, little-endian and row-major. Without axes there is one row.
  absl::StatusOr<std::vector<std::byte>> ReadRows(size_t first, size_t count) const;

  absl::Status Error(std::string_view problem) const { return file_.Error(problem); }

 private:
  NpyFile(InputFile file, NpyHeader header, DType dtype)
      : file_(std::move(file)), header_(std::move(header)), dtype_(dtype) {}

  InputFile file_;
  NpyHeader header_;
  DType dtype_;
};

// Little-endian and row-major, whatever the file was.
struct NpyArray {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::vector<std::byte> bytes;
};

// All of an NpyFile.
absl::StatusOr<NpyArray> ReadNpy(const std::string& path);

// NumPy has no bfloat16 or float8, so those are written as float32.
absl::Status WriteNpy(const std::string& path, DType dtype, const Shape& shape,
                      std::span<const std::byte> bytes);

}  // namespace sidewarp

#endif  // SIDEWARP_NPY_H_
