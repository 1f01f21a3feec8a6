#include "server/engine/workspace.h"

#include <algorithm>
#include <utility>

#include "server/base/errors.h"
#include "server/base/profiler_range.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

// A reply up to this size is copied out, so that a slow reader does not hold call memory for it.
constexpr size_t kCopiedReplyBytes = size_t{32} << 10;

}  // namespace

Workspace::Part Workspace::Add(Role role, size_t size, Bytes bytes) {
  parts_.push_back({.role = role, .size = size, .bytes = std::move(bytes)});
  return parts_.size() - 1;
}

Workspace::Part Workspace::AddInput(Bytes bytes) {
  const size_t size = SizeOf(bytes);
  return Add(Role::kInput, size, std::move(bytes));
}

Workspace::Part Workspace::AddOwnInput(size_t size) { return Add(Role::kInput, size, {}); }

Workspace::Part Workspace::AddMailbox(size_t size) { return Add(Role::kMailbox, size, {}); }

Workspace::Part Workspace::AddOutput(size_t size, const Destination& destination) {
  if (!destination.range) return Add(Role::kOutput, size, {});
  return Add(Role::kOutput, size,
             BufferRange{destination.range->buffer, destination.range->offset, size});
}

absl::StatusOr<Workspace::Part> Workspace::AddResult(std::string_view field, DType dtype,
                                                     const Shape& shape,
                                                     const Destination& destination) {
  SW_ASSIGN_OR_RETURN(const size_t size, ResultSize(field, dtype, shape));
  if (size > destination.room()) return NoRoomError(field, size, destination);
  return AddOutput(size, destination);
}

absl::StatusOr<std::string_view> Workspace::RequiredGpu() const {
  std::string_view gpu;
  for (const Slot& part : parts_) {
    if (!part.on_gpu()) continue;
    if (!gpu.empty() && gpu != part.range()->buffer->gpu()) {
      return Invalid("the tensors of this call lie on two GPUs; they must share one");
    }
    gpu = part.range()->buffer->gpu();
  }
  return gpu;
}

absl::Status Workspace::Reserve(Arena& host_arena, Arena* device_arena, size_t in_place_bytes) {
  size_t host_bytes = 0;
  size_t copyable_bytes = 0;
  for (const Slot& part : parts_) {
    if (part.range() == nullptr) host_bytes += Arena::RoundUp(part.size);
    if (part.copyable()) copyable_bytes += Arena::RoundUp(part.size);
  }
  if (device_arena != nullptr && copyable_bytes > in_place_bytes) {
    SW_ASSIGN_OR_RETURN(device_block_, device_arena->Take(copyable_bytes));
  }
  SW_ASSIGN_OR_RETURN(Arena::Block host_block, host_arena.Take(host_bytes));
  host_block_ = std::make_shared<Arena::Block>(std::move(host_block));

  std::byte* next_host = host_block_->data();
  std::byte* next_device = device_block_.data();
  for (Slot& part : parts_) {
    const size_t room = Arena::RoundUp(part.size);
    if (part.range() != nullptr) {
      part.home = part.range()->data();
    } else {
      part.home = std::exchange(next_host, next_host + room);
      CopyBytes(std::exchange(part.bytes, {}), part.home);
    }
    part.device =
        copies() && part.copyable() ? std::exchange(next_device, next_device + room) : part.home;
  }
  return absl::OkStatus();
}

size_t Workspace::BytesOf(Role role) const {
  size_t bytes = 0;
  for (const Slot& part : parts_) bytes += part.role == role ? part.size : 0;
  return bytes;
}

bool Workspace::Ready() const {
  return std::ranges::all_of(
      parts_, [](const Slot& part) { return !part.range() || part.range()->buffer->Ready(); });
}

absl::Status Workspace::Upload(kernels::Stream& stream) const {
  const ProfilerRange range("upload");
  return CopyAll(Role::kInput, stream);
}

absl::Status Workspace::Download(kernels::Stream& stream) const {
  const ProfilerRange range("download");
  return CopyAll(Role::kOutput, stream);
}

absl::Status Workspace::CopyAll(Role role, kernels::Stream& stream) const {
  const auto wanted = [role](const Slot& part) {
    return part.role == role && part.device != part.home && part.size > 0;
  };
  for (size_t first = 0, last = 0; first < parts_.size(); first = ++last) {
    const Slot& part = parts_[first];
    if (!wanted(part)) continue;
    // Neighbours in our own block are neighbours on the device too, and go in one copy.
    while (!part.range() && last + 1 < parts_.size() && wanted(parts_[last + 1]) &&
           !parts_[last + 1].range()) {
      ++last;
    }
    const size_t size = parts_[last].home - part.home + parts_[last].size;
    SW_RETURN_IF_ERROR(role == Role::kInput ? stream.Copy(part.device, part.home, size)
                                            : stream.Copy(part.home, part.device, size));
  }
  return absl::OkStatus();
}

absl::Status Workspace::Read(Part part, size_t offset, std::span<std::byte> into) const {
  const Slot& slot = parts_[part];
  if (slot.range()) return slot.range()->buffer->Read(slot.range()->offset + offset, into);
  std::copy_n(slot.home + offset, into.size(), into.data());
  return absl::OkStatus();
}

Bytes Workspace::TakeOutput(Part part) {
  const Slot& slot = parts_[part];
  if (const BufferRange* range = slot.range()) {
    range->buffer->Wrote(range->offset, range->size);
    return *range;
  }
  const std::string_view bytes(reinterpret_cast<const char*>(slot.home), slot.size);
  if (bytes.size() <= kCopiedReplyBytes) return absl::Cord(std::string(bytes));
  return absl::MakeCordFromExternal(bytes, [block = host_block_] {});
}

}  // namespace sidewarp::server
