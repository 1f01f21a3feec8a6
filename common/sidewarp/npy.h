// NumPy's .npy files.
#ifndef SIDEWARP_NPY_H_
#define SIDEWARP_NPY_H_

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sidewarp/dtype.h"
#include "sidewarp/shape.h"

namespace sidewarp {

// Little-endian and row-major, whatever the file was.
struct NpyArray {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::vector<std::byte> bytes;
};

// Reads versions 1 to 3. float64 is narrowed to float32, and integers that are no DType are widened
// to int64. Every error names the file and the cause.
absl::StatusOr<NpyArray> ReadNpy(const std::string& path);

// NumPy has no bfloat16 or float8, so those are written as float32.
absl::Status WriteNpy(const std::string& path, DType dtype, const Shape& shape,
                      std::span<const std::byte> bytes);

}  // namespace sidewarp

#endif  // SIDEWARP_NPY_H_
