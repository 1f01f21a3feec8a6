// Owned memory, on the host or on a device.
#ifndef SIDEWARP_KERNELS_ALLOCATION_H_
#define SIDEWARP_KERNELS_ALLOCATION_H_

#include <cstddef>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace sidewarp::kernels {

// A range of addresses, and what to do when it is no longer needed.
class Allocation {
 public:
  Allocation() = default;
  Allocation(void* data, size_t size, absl::AnyInvocable<void()> release)
      : data_(static_cast<std::byte*>(data)), size_(size), release_(std::move(release)) {}
  Allocation(Allocation&& other) noexcept { *this = std::move(other); }
  Allocation& operator=(Allocation&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(release_, other.release_);
    return *this;
  }
  ~Allocation() {
    if (release_) release_();
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
  absl::AnyInvocable<void()> release_;
};

// Zeroed, page-aligned host memory that takes no room until it is touched.
absl::StatusOr<Allocation> MapHostMemory(size_t bytes);

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_ALLOCATION_H_
