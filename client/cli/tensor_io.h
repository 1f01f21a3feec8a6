// Tensors on the command line. An argument names a .npy file, or lists numbers as in "3,1,4". An
// empty one gives a tensor without a value.
#ifndef SIDEWARP_CLIENT_CLI_TENSOR_IO_H_
#define SIDEWARP_CLIENT_CLI_TENSOR_IO_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sidewarp/tensor.h"

namespace sidewarp::cli {

// What ParseId takes, for error messages.
inline constexpr std::string_view kIdInWords = "a whole number of at most 64 bits";
// An unsigned id from 2^63 up keeps its bits.
bool ParseId(std::string_view text, int64_t* id);

absl::StatusOr<Tensor> ReadIds(const std::string& argument);
absl::StatusOr<Tensor> ReadIntegers(const std::string& argument);
// Converted to `dtype`, if there is one.
absl::StatusOr<Tensor> ReadFloats(const std::string& argument, std::optional<DType> dtype);
// Of bools or floats.
absl::StatusOr<Tensor> ReadMask(const std::string& path);

// To a .npy file, or as text to standard output if `path` is empty.
absl::Status WriteOrPrint(const Tensor& tensor, const std::string& path);

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_TENSOR_IO_H_
