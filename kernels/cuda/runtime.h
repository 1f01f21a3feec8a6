// What all CUDA host code shares.
#ifndef SIDEWARP_KERNELS_CUDA_RUNTIME_H_
#define SIDEWARP_KERNELS_CUDA_RUNTIME_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/allocation.h"
#include "kernels/stream.h"

namespace sidewarp::kernels::cuda {

// RESOURCE_EXHAUSTED if memory ran out, otherwise INTERNAL. `what` names the failed step.
absl::Status ToStatus(cudaError_t error, std::string_view what);

struct Gpu {
  int ordinal = 0;
  int multiprocessors = 0;
  int l2_bytes = 0;

  // The runtime acts on the calling thread's current device.
  absl::Status MakeCurrent() const { return ToStatus(cudaSetDevice(ordinal), "cudaSetDevice"); }

  // Device memory with stale contents, aligned to 256 bytes.
  absl::StatusOr<Allocation> Allocate(size_t bytes) const;
  // The same, holding a copy of `contents`, or zeros without. Any stream may use it at once.
  absl::StatusOr<Allocation> AllocateFilled(size_t bytes, const void* contents = nullptr) const;
};

inline cudaStream_t Native(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.native_handle());
}

}  // namespace sidewarp::kernels::cuda

#endif  // SIDEWARP_KERNELS_CUDA_RUNTIME_H_
