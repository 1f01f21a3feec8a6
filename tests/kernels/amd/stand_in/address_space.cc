#include "tests/kernels/amd/stand_in/address_space.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace sidewarp::testing::stand_in {
namespace {

using kernels::hip::abi::Error;

// Filling more would make the server's arenas take room that they never use.
constexpr size_t kPoisonedBytes = size_t{1} << 20;
constexpr size_t kPageBytes = 4096;

// A GPU maps whole pages.
size_t WholePages(size_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes; }

}  // namespace

Error AddressSpace::Allocate(int device, size_t bytes, void** data) {
  *data = nullptr;
  if (bytes == 0) return Error::kSuccess;
  if (bytes > FreeBytes(device)) return Error::kOutOfMemory;
  void* const pages = mmap(nullptr, WholePages(bytes) + kPageBytes, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages, bytes, PROT_READ | PROT_WRITE) != 0) {
    return Error::kOutOfMemory;
  }
  std::memset(pages, 0xFF, std::min(bytes, kPoisonedBytes));
  const auto begin = reinterpret_cast<uintptr_t>(*data = pages);
  const absl::MutexLock lock(mutex_);
  ranges_[begin] = {begin, bytes, device};
  return Error::kSuccess;
}

Error AddressSpace::Free(void* data) {
  if (data == nullptr) return Error::kSuccess;
  const absl::MutexLock lock(mutex_);
  const auto range = ranges_.find(reinterpret_cast<uintptr_t>(data));
  if (range == ranges_.end() || range->second.device == Range::kHost) return Error::kInvalidValue;
  munmap(data, WholePages(range->second.bytes) + kPageBytes);
  ranges_.erase(range);
  return Error::kSuccess;
}

size_t AddressSpace::FreeBytes(int device) const {
  const absl::MutexLock lock(mutex_);
  size_t used = 0;
  for (const auto& [begin, range] : ranges_) used += range.device == device ? range.bytes : 0;
  return kDeviceBytes - std::min(used, kDeviceBytes);
}

Error AddressSpace::Register(void* data, size_t bytes) {
  if (data == nullptr || bytes == 0) return Error::kInvalidValue;
  const auto begin = reinterpret_cast<uintptr_t>(data);
  const absl::MutexLock lock(mutex_);
  if (auto last = ranges_.lower_bound(begin + bytes); last != ranges_.begin()) {
    const Range& before = (--last)->second;
    if (before.begin + before.bytes > begin) return Error::kHostMemoryAlreadyRegistered;
  }
  ranges_[begin] = {begin, bytes};
  return Error::kSuccess;
}

Error AddressSpace::Unregister(void* data) {
  const absl::MutexLock lock(mutex_);
  const auto range = ranges_.find(reinterpret_cast<uintptr_t>(data));
  if (range == ranges_.end() || range->second.device != Range::kHost) {
    return Error::kHostMemoryNotRegistered;
  }
  ranges_.erase(range);
  return Error::kSuccess;
}

std::optional<Range> AddressSpace::Find(const void* address) const {
  const absl::MutexLock lock(mutex_);
  const auto after = ranges_.upper_bound(reinterpret_cast<uintptr_t>(address));
  if (after == ranges_.begin()) return std::nullopt;
  const Range& range = std::prev(after)->second;
  return range.Holds(address, 1) ? std::optional(range) : std::nullopt;
}

}  // namespace sidewarp::testing::stand_in
