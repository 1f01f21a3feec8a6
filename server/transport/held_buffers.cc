#include "server/transport/held_buffers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/escaping.h"
#include "server/base/errors.h"
#include "sidewarp/mutex.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

// Zeroing it all beforehand would take as long as the transfer, so it zeroes only what is about to
// be read and has never been written.
class HostBuffer final : public Buffer {
 public:
  HostBuffer(Arena::Block block, size_t size)
      : block_(std::move(block)), bytes_(block_.data(), size), stale_({{size, 0}}) {}

  std::span<std::byte> bytes() const override { return bytes_; }

  void WillRead(size_t offset, size_t size) override {
    const MutexLock lock(mutex_);
    Refresh(offset, offset + size, /*zero=*/true);
  }

  void Wrote(size_t offset, size_t size) override {
    constexpr size_t kMaxStaleRanges = 4096;
    const MutexLock lock(mutex_);
    Refresh(offset, offset + size, /*zero=*/false);
    if (stale_.size() > kMaxStaleRanges) Refresh(0, bytes_.size(), /*zero=*/true);
  }

 private:
  void Refresh(size_t begin, size_t end, bool zero) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (auto range = stale_.upper_bound(begin); range != stale_.end() && range->second < end;) {
      const auto [stale_end, stale_begin] = *range;
      range = stale_.erase(range);
      if (stale_begin < begin) stale_.emplace(begin, stale_begin);
      if (end < stale_end) stale_.emplace(stale_end, end);
      if (!zero) continue;
      std::fill(bytes_.data() + std::max(begin, stale_begin),
                bytes_.data() + std::min(end, stale_end), std::byte{0});
    }
  }

  const Arena::Block block_;
  const std::span<std::byte> bytes_;
  Mutex mutex_;
  // The ranges that may hold an earlier call's bytes, from their end to their beginning.
  std::map<size_t, size_t> stale_ ABSL_GUARDED_BY(mutex_);
};

class GpuBuffer final : public Buffer {
 public:
  GpuBuffer(kernels::Device& device, kernels::ImportedMemory imported)
      : device_(device), imported_(std::move(imported)) {}

  std::span<std::byte> bytes() const override {
    return {imported_.memory.data(), imported_.memory.size()};
  }
  std::string_view gpu() const override { return device_.info().uuid; }

  // The host asks, rather than have our stream wait, so that a slow client holds up only itself.
  // A call whose event is broken waits until it is cancelled or late.
  bool Ready() override { return imported_.event->Reached().value_or(false); }

  absl::Status Read(size_t offset, std::span<std::byte> into) override {
    SW_ASSIGN_OR_RETURN(const std::unique_ptr<kernels::Stream> stream, device_.CreateStream());
    SW_RETURN_IF_ERROR(stream->Copy(into.data(), &bytes()[offset], into.size()));
    return stream->Synchronize();
  }

 private:
  kernels::Device& device_;
  const kernels::ImportedMemory imported_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Buffer>> MakeHostBuffer(Arena& arena, size_t size) {
  if (size == 0) return Invalid("size is 0; a buffer has at least 1 byte");
  SW_ASSIGN_OR_RETURN(Arena::Block block, arena.Take(size));
  return std::make_shared<HostBuffer>(std::move(block), size);
}

absl::StatusOr<std::shared_ptr<Buffer>> ImportGpuBuffer(const DevicePool& pool,
                                                        std::string_view uuid,
                                                        std::string_view memory_handle,
                                                        std::string_view event_handle) {
  for (const PoolMember& member : pool.members()) {
    if (member.info().is_host || member.info().uuid != uuid) continue;
    SW_ASSIGN_OR_RETURN(kernels::ImportedMemory imported,
                        member.device->Import(memory_handle, event_handle));
    return std::make_shared<GpuBuffer>(*member.device, std::move(imported));
  }
  return Invalid("device_uuid is ", absl::BytesToHexString(uuid.substr(0, 16)),
                 "; it must be that of a GPU in the server's pool");
}

}  // namespace sidewarp::server
