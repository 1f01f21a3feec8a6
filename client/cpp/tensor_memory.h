// What a Tensor keeps alive, and how the server can reach it without a copy.
#ifndef SIDEWARP_CLIENT_CPP_TENSOR_MEMORY_H_
#define SIDEWARP_CLIENT_CPP_TENSOR_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cpp/deadline.h"
#include "sidewarp/tensor.h"

namespace sidewarp::internal {

// As sidewarp.v1.Placement.
struct Placement {
  uint64_t buffer = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

inline constexpr size_t kPlacementAlignment = 16;
// Where the client chooses a tensor's place, it starts where a GPU reads it fastest.
inline constexpr size_t kTensorAlignment = 256;

constexpr size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// ByteSize, with an error for a shape that no tensor can have.
absl::StatusOr<size_t> CheckedByteSize(DType dtype, const Shape& shape);

class GpuMemory;

class Memory {
 public:
  virtual ~Memory() = default;

  // Null for a borrowed tensor.
  static const std::shared_ptr<Memory>& Of(const Tensor& tensor) { return tensor.memory_; }
  static Tensor MakeTensor(DType dtype, Shape shape, std::span<std::byte> bytes,
                           std::shared_ptr<Memory> memory) {
    return Tensor(dtype, std::move(shape), bytes, std::move(memory), /*writable=*/true);
  }

  // Where `bytes`, a part of this memory, are in the lane of that id, if they are.
  virtual std::optional<Placement> InLane(uint64_t /*lane*/,
                                          std::span<const std::byte> /*bytes*/) const {
    return std::nullopt;
  }
  virtual GpuMemory* AsGpuMemory() { return nullptr; }
};

class GpuMemory : public Memory {
 public:
  GpuMemory* AsGpuMemory() final { return this; }

  // Orders the next call behind the work on `stream`, and says where the server finds `bytes`.
  virtual absl::StatusOr<Placement> Lend(std::span<const std::byte> bytes, void* stream,
                                         Deadline deadline) = 0;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_TENSOR_MEMORY_H_
