// One AMD GPU and its memory.
#ifndef SIDEWARP_KERNELS_HIP_GPU_H_
#define SIDEWARP_KERNELS_HIP_GPU_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "kernels/allocation.h"
#include "kernels/hip/library.h"
#include "kernels/stream.h"

namespace sidewarp::kernels::hip {

struct Gpu {
  int ordinal = 0;
  size_t architecture = 0;  // An index into kArchitectures.
  int compute_units = 0;

  // The runtime acts on the calling thread's current device.
  absl::Status MakeCurrent() const { return ToStatus(Api().hipSetDevice(ordinal), "hipSetDevice"); }

  // Device memory with stale contents, aligned to 256 bytes.
  absl::StatusOr<Allocation> Allocate(size_t bytes) const;
  // The same, holding a copy of `contents`, or zeros without. Any stream may use it at once.
  absl::StatusOr<Allocation> AllocateFilled(size_t bytes, const void* contents = nullptr) const;

  // As Device::RegisterHostMemory. Several GPUs may register the same range.
  absl::StatusOr<Allocation> RegisterHostMemory(void* data, size_t bytes) const;
};

inline abi::Stream* Native(const Stream& stream) {
  return static_cast<abi::Stream*>(stream.native_handle());
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_GPU_H_
