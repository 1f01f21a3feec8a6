// The memory of one request, and the copies that bring it to a device and back.
#ifndef SIDEWARP_SERVER_ENGINE_WORKSPACE_H_
#define SIDEWARP_SERVER_ENGINE_WORKSPACE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/stream.h"
#include "server/base/arena.h"
#include "server/base/tensor.h"

namespace sidewarp::server {

// Add the parts, Reserve once, then use their addresses. It keeps the parts' buffers alive.
class Workspace {
 public:
  using Part = size_t;

  Part AddInput(Bytes bytes);
  // An input that the op writes, at host(), after Reserve. No client can change it.
  Part AddOwnInput(size_t size);
  // The same, but the kernel may write it too: it always stays in host memory.
  Part AddMailbox(size_t size);
  // REQUIRES: `destination` has room for `size` bytes.
  Part AddOutput(size_t size, const Destination& destination);
  // The output for a tensor, or an error if it is too large to exist or for `destination`.
  absl::StatusOr<Part> AddResult(std::string_view field, DType dtype, const Shape& shape,
                                 const Destination& destination);

  // The UUID of the GPU that holds some part, or empty. An error if they lie on two.
  absl::StatusOr<std::string_view> RequiredGpu() const;

  // Takes memory for all parts, or fails with RESOURCE_EXHAUSTED having copied nothing. The kernel
  // works on host memory in place if `device_arena` is null or the parts there add up to at most
  // `in_place_bytes`, since a copy costs microseconds to start. Otherwise they are copied.
  absl::Status Reserve(Arena& host_arena, Arena* device_arena, size_t in_place_bytes);

  std::byte* host(Part part) const { return parts_[part].home; }
  std::byte* device(Part part) const { return parts_[part].device; }
  bool UsedInHostMemory(Part part) const { return !copies() && !parts_[part].on_gpu(); }

  size_t copied_bytes() const { return device_block_.size(); }
  bool copies() const { return copied_bytes() > 0; }
  size_t input_bytes() const { return BytesOf(Role::kInput); }
  size_t output_bytes() const { return BytesOf(Role::kOutput); }

  // False while a client's own device work on some part is still running.
  bool Ready() const;
  absl::Status Upload(kernels::Stream& stream) const;
  absl::Status Download(kernels::Stream& stream) const;

  // Copies a piece of an input to the host, wherever it lies.
  absl::Status Read(Part part, size_t offset, std::span<std::byte> into) const;
  // REQUIRES: the output has been written. The result may outlive the workspace.
  Bytes TakeOutput(Part part);

 private:
  enum class Role : uint8_t { kInput, kOutput, kMailbox };

  struct Slot {
    Role role;
    size_t size = 0;
    Bytes bytes;                // A Cord, empty unless it awaits copying, if we provide the memory.
    std::byte* home = nullptr;  // Where the caller's side finds it.
    std::byte* device = nullptr;

    const BufferRange* range() const { return std::get_if<BufferRange>(&bytes); }
    bool on_gpu() const { return range() != nullptr && !range()->buffer->gpu().empty(); }
    bool copyable() const { return role != Role::kMailbox && !on_gpu(); }
  };

  Part Add(Role role, size_t size, Bytes bytes);
  size_t BytesOf(Role role) const;
  absl::Status CopyAll(Role role, kernels::Stream& stream) const;

  absl::InlinedVector<Slot, 5> parts_;
  std::shared_ptr<Arena::Block> host_block_;
  Arena::Block device_block_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_WORKSPACE_H_
