// The tensors of requests and replies.
#ifndef SIDEWARP_SERVER_BASE_TENSOR_H_
#define SIDEWARP_SERVER_BASE_TENSOR_H_

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/base/buffer.h"
#include "sidewarp/dtype.h"
#include "sidewarp/shape.h"

namespace sidewarp::server {

// Bytes that travel in a message, or that lie in a buffer.
using Bytes = std::variant<absl::Cord, BufferRange>;

size_t SizeOf(const Bytes& bytes);
using sidewarp::SizeOf;

// REQUIRES: `bytes` are in host memory, and `to` has room for them.
void CopyBytes(const Bytes& bytes, std::byte* to);

// Dense and row-major. `bytes` has exactly the size that the type and the shape call for.
struct Tensor {
  std::string_view field;  // What errors call it. Static.
  DType dtype = DType::kFloat32;
  Shape shape;
  Bytes bytes;
};

// Where the caller wants a result.
struct Destination {
  // If unset, the result goes into the reply.
  std::optional<BufferRange> range;
  size_t max_reply_bytes = 0;

  size_t room() const { return range ? range->size : max_reply_bytes; }
};

// RESOURCE_EXHAUSTED if a result of this shape is too large to exist.
absl::StatusOr<size_t> ResultSize(std::string_view field, DType dtype, const Shape& shape);

// The error for a result of `size` bytes that `destination` has no room for.
absl::Status NoRoomError(std::string_view field, size_t size, const Destination& destination);

absl::Status CheckType(std::string_view field, DType dtype, std::initializer_list<DType> allowed);
// `axes` describes the wanted shape, as in "[heads]".
absl::Status CheckRank(const Tensor& tensor, size_t rank, std::string_view axes);

// Checks that `tensor` is one axis of int32 or int64 that the host can read.
absl::Status CheckIndexList(const Tensor& tensor);
// REQUIRES: `tensor` passed CheckIndexList, and `into` has its length.
void ReadIndexList(const Tensor& tensor, std::span<int64_t> into);
// Checks that `starts`, which is not empty, rises from 0 to `total`, the number of `things`.
absl::Status CheckRisesTo(std::string_view field, std::span<const int64_t> starts, int64_t total,
                          std::string_view things);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_TENSOR_H_
