// The memory that the stand-in's GPUs can reach.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_ADDRESS_SPACE_H_
#define SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_ADDRESS_SPACE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "kernels/hip/abi.h"

namespace sidewarp::testing::stand_in {

struct Range {
  static constexpr int kHost = -1;

  uintptr_t begin = 0;
  size_t bytes = 0;
  int device = kHost;  // kHost if it is registered host memory, which every GPU reaches.

  bool Holds(const void* data, size_t size) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(data) - begin;
    return offset < bytes && size <= bytes - offset;
  }
};

// Thread-safe.
class AddressSpace {
 public:
  static constexpr size_t kDeviceBytes = size_t{6} << 30;

  // Like a GPU's, the memory is not zeroed.
  kernels::hip::abi::Error Allocate(int device, size_t bytes, void** data);
  kernels::hip::abi::Error Free(void* data);
  size_t FreeBytes(int device) const;

  kernels::hip::abi::Error Register(void* data, size_t bytes);
  kernels::hip::abi::Error Unregister(void* data);

  // The range that holds `address`.
  std::optional<Range> Find(const void* address) const;

 private:
  mutable absl::Mutex mutex_;
  std::map<uintptr_t, Range> ranges_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::testing::stand_in

#endif  // SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_ADDRESS_SPACE_H_
